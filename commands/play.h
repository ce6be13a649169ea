// The play command: a game against a person at a terminal.
#pragma once
#include "levels.h"
#include "nets.h"
#include "starts.h"

// The caller frees it.
static char *picture_of(Position p) {
    char *picture;
    size_t size;
    FILE *file = (FILE *)allocated(open_memstream(&picture, &size));
    draw(p, file);
    fclose(file);
    return picture;
}

// X red and O blue where the terminal allows. Hex marks edges x and o, and Reversi moves *.
static void put_coloured(char c) {
    static const char symbols[] = "XxOo*";
    static const char *const codes[] = {"1;31", "31", "1;36", "36", "32"};
    const char *no_color = getenv("NO_COLOR");
    const char *symbol = strchr(symbols, c);
    if (symbol && isatty(STDOUT_FILENO) && !(no_color && *no_color))
        printf("\033[%sm%c\033[0m", codes[symbol - symbols], c);
    else
        putchar(c);
}

// The game's own picture. Whatever the last move put on an empty place gets brackets, in place of
// the spaces beside it.
static void show_board(const Record *record) {
    char *after = picture_of(record->position);
    char *before = picture_of(rewound(record, MAX(record->position.ply - 1, 0)).position);
    size_t size = strlen(after);
    bool *fresh = NEW(bool, size + 2); // fresh[i + 1] speaks of after[i]
    for (size_t i = 0; i < size && strlen(before) == size; i++)
        fresh[i + 1] = strchr(".* ", before[i]) && !strchr(".* ", after[i]);
    size_t labels = strcspn(after, "\n");
    putchar('\n');
    for (size_t i = 0; i < size; i++) {
        if (after[i] == '\n' && fresh[i]) putchar(')');
        if (after[i] == ' ' && fresh[i] != fresh[i + 2])
            putchar(fresh[i] ? ')' : '(');
        else if (i < labels && islower((unsigned char)after[i]))
            putchar(after[i]);
        else
            put_coloured(after[i]);
    }
    putchar('\n');
    free(fresh);
    free(before);
    free(after);
}

static void announce(const char *words, Position p, int move) {
    char name[NAME_SIZE];
    move_name(p, move, name);
    printf("%s %s.\n", words, name);
}

static void explain(Position p) {
    printf("Type one of these moves:");
    for (int move = 0, listed = 0; move < MOVES; move++) {
        if (!has(legal_moves(p), move)) continue;
        char name[NAME_SIZE];
        move_name(p, move, name);
        printf("%s%s", listed++ % 16 ? " " : "\n  ", name);
    }
    puts("\nor hint for the move that I would play, undo to take yours back, or quit.\n"
         "The last move is in brackets. For an easier game, start with --level 1.");
}

// Goes back to the person's last real choice, if there was one.
static bool undo(Record *record) {
    for (int ply = record->position.ply - 1; ply >= record->first.ply; ply--) {
        Record earlier = rewound(record, ply);
        if (mover(earlier.position) != settings.side || must_pass(earlier.position)) continue;
        *record = earlier;
        return true;
    }
    return false;
}

// Asks until the position changes. Returns false if the person leaves.
static bool persons_turn(Record *record, Player *player, Lines *in) {
    Position p = record->position;
    for (;;) {
        printf("Your move as %s (or help, hint, undo, quit): ", mover(p) ? "O" : "X");
        fflush(stdout);
        bool more = read_line(in);
        if (!more || !isatty(STDIN_FILENO)) putchar('\n');
        if (!more || same(in->text, "quit") || same(in->text, "q") || same(in->text, "exit"))
            return false;
        const char *text = in->text;
        int move;
        if (same(text, "help") || same(text, "?")) {
            explain(p);
        } else if (same(text, "hint")) {
            announce("I would play", p, move_for(player, p, 0));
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

static int own_move(Player *player, Position p) {
    if (settings.level) return move_at_level(player, levels[settings.level - 1], p);
    bool given = was_given(&settings.temperature);
    return move_for(player, p, given ? settings.temperature : varied(settings.temperature, p));
}

static void play_command(void) {
    if (settings.level &&
        (was_given(&settings.rollouts) || was_given(&settings.temperature) || settings.seconds > 0))
        die("--level sets the strength; leave out --rollouts, --seconds and --temperature");
    Record record = read_start(settings.operands, settings.operand_count);
    Player player = new_player(choose_net(), opponents_search(), 1);
    FILE *games = open_games();
    Lines in = {stdin, "standard input"};
    if (!was_given(&settings.seed)) player.search.seed = (uint64_t)(now() * 1e6);
    for (Position p; outcome(p = record.position) == OPEN;) {
        bool person = mover(p) == settings.side;
        if (must_pass(p)) {
            puts(person ? "You have no move, and pass." : "I have no move, and pass.");
            add_move(&record, pass_move(p));
        } else if (person) {
            show_board(&record);
            if (!persons_turn(&record, &player, &in)) break;
        } else {
            int move = own_move(&player, p);
            announce("I play", p, move);
            add_move(&record, move);
        }
    }
    Outcome result = outcome(record.position);
    if (result != OPEN) {
        show_board(&record);
        int won = winning_side(record.position);
        puts(won < 0 ? "A draw." : won == settings.side ? "You win." : "I win.");
    }
    printf("Moves: ");
    write_moves(stdout, &record, 0);
    printf("\n");
    write_game(games, &record, settings.side ? "azero" : "you", settings.side ? "you" : "azero",
               false);
}
