// The play command: a game against a person at a terminal.
#pragma once
#include "nets.h"

static bool wins_at_once(Position p, int move) {
    return outcome(play(p, move)) != OPEN && winner(play(p, move)) == mover(p);
}

static bool loses_at_once(Position p, int move) {
    Position next = play(p, move);
    if (outcome(next) != OPEN) return winner(next) == 1 - mover(p);
    if (mover(next) == mover(p)) return false;
    for (Bits replies = legal_moves(next); any(replies);
         replies = without(replies, only(last(replies))))
        if (wins_at_once(next, last(replies))) return true;
    return false;
}

// To the search a slow win is as good as a quick one, and a lost game is lost whatever it does. A
// person expects it to finish, and to block. With `vary`, it draws from the improved policy.
static int polite_move(const Thinker *thinker, Position p, bool vary, uint32_t moment) {
    Bits legal = legal_moves(p);
    Bits safe = nothing();
    for (int move = 0; move < MOVES; move++) {
        if (!has(legal, move)) continue;
        if (wins_at_once(p, move)) return move;
        if (!loses_at_once(p, move)) safe = with(safe, move);
    }
    Sample result;
    think(thinker, &p, 1, moment, &result);
    if (!any(safe)) safe = legal;
    int best = last(safe);
    int total = 0;
    for (int move = 0; move < MOVES; move++) {
        if (!has(safe, move)) continue;
        if (result.policy[move] > result.policy[best]) best = move;
        total += result.policy[move];
    }
    Random random = random_for(settings.seed, FOR_HOST, 0, moment);
    int point = random_below(&random, total);
    for (int move = 0; move < MOVES && vary; move++)
        if (has(safe, move) && (point -= result.policy[move]) < 0) return move;
    return best;
}

// The game's own picture, with X red and O blue where the terminal allows. Hex marks edges x and o.
static void show_board(Position p) {
    const char *no_color = getenv("NO_COLOR");
    bool colour = isatty(STDOUT_FILENO) && !(no_color && *no_color);
    char *picture;
    size_t size;
    FILE *file = (FILE *)allocated(open_memstream(&picture, &size));
    draw(p, file);
    fclose(file);
    putchar('\n');
    for (const char *c = picture; *c; c++) {
        const char *code = *c == 'X'   ? "1;31"
                           : *c == 'x' ? "31"
                           : *c == 'O' ? "1;36"
                           : *c == 'o' ? "36"
                           : *c == '*' ? "32"
                                       : NULL;
        if (colour && code)
            printf("\033[%sm%c\033[0m", code, *c);
        else
            putchar(*c);
    }
    putchar('\n');
    free(picture);
}

static void announce(const char *words, Position p, int move) {
    char name[NAME_SIZE];
    move_name(p, move, name);
    printf("%s %s.\n", words, name);
}

// Goes back to the person's last real choice, if there was one.
static bool undo(Record *record) {
    for (int ply = record->position.ply - 1; ply >= 0; ply--) {
        Record earlier = rewound(record, ply);
        if (mover(earlier.position) != settings.side || must_pass(earlier.position)) continue;
        *record = earlier;
        return true;
    }
    return false;
}

// Asks until the position changes. Returns false if the person leaves.
static bool persons_turn(Record *record, const Thinker *thinker, Lines *in) {
    Position p = record->position;
    for (;;) {
        printf("Your move as %s (or hint, undo, quit): ", mover(p) ? "O" : "X");
        fflush(stdout);
        bool more = read_line(in);
        if (!more || !isatty(STDIN_FILENO)) putchar('\n');
        if (!more || same(in->text, "quit") || same(in->text, "q") || same(in->text, "exit"))
            return false;
        const char *text = in->text;
        int move;
        if (same(text, "hint")) {
            announce("I would play", p, polite_move(thinker, p, false, p.ply));
        } else if (same(text, "undo")) {
            if (undo(record)) return true;
            puts("There is nothing to undo.");
        } else if (!read_move(p, &text, &move) && !*text) {
            add_move(record, move);
            return true;
        } else {
            announce("That is not a legal move. One that is:", p, last(legal_moves(p)));
        }
    }
}

static void play_command(void) {
    Record record = read_operands(settings.operands, settings.operand_count);
    Thinker thinker = new_thinker(new_player(choose_net()), 1);
    if (!was_given(&settings.seed)) settings.seed = (int)fmod(now() * 1e6, INT32_MAX);
    Lines in = {stdin, "standard input"};
    uint32_t moment = 0;
    for (Position p; outcome(p = record.position) == OPEN;) {
        bool person = mover(p) == settings.side;
        if (must_pass(p)) {
            puts(person ? "You have no move, and pass." : "I have no move, and pass.");
            add_move(&record, pass_move(p));
        } else if (person) {
            show_board(p);
            if (!persons_turn(&record, &thinker, &in)) break;
        } else {
            int move = polite_move(&thinker, p, p.ply <= EXTENT / 6, moment++);
            announce("I play", p, move);
            add_move(&record, move);
        }
    }
    Outcome result = outcome(record.position);
    if (result != OPEN) {
        show_board(record.position);
        int won = winner(record.position);
        puts(won < 0 ? "A draw." : won == settings.side ? "You win." : "I win.");
    }
    printf("Moves: ");
    write_moves(stdout, &record, 0);
    printf("\n");
}
