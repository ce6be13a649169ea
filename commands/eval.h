// The eval command: mistakes on labelled positions, by the net alone and with search.
#pragma once
#include "positions.h"

static void eval_command(void) {
    glob_t own = own_sets();
    char **paths = settings.operand_count ? settings.operands : own.gl_pathv;
    int files = settings.operand_count ? settings.operand_count : (int)own.gl_pathc;
    if (!files)
        die("no labelled positions are shipped for " GAME
            "; name a file of them, or use the arena command");
    Exam *exams = NEW(Exam, files);
    int largest = 0;
    for (int i = 0; i < files; i++) {
        read_exam(&exams[i], paths[i]);
        largest = MAX(largest, exams[i].count);
    }
    Player searching = new_judge(choose_net(), usual_search(), largest);
    Player alone = new_judge(searching.net, net_alone(), largest);

    if (settings.csv)
        puts("file,positions,net_mistakes,search_mistakes");
    else
        printf("           mistakes by\npositions  net alone  %5g %s  file\n",
               settings.seconds > 0 ? settings.seconds : settings.rollouts,
               settings.seconds > 0 ? "s a move" : "rollouts");
    for (int i = 0; i < files; i++) {
        int n = exams[i].count;
        int by_net = count_mistakes(&alone, &exams[i]);
        int by_search = count_mistakes(&searching, &exams[i]);
        if (by_net < 0 || by_search < 0) die(OVERFLOW_MESSAGE);
        if (settings.csv) {
            write_csv_field(stdout, paths[i]);
            printf(",%d,%d,%d\n", n, by_net, by_search);
        } else {
            printf("%9d  %8.1f%%  %13.1f%%  %s\n", n, 100.0 * by_net / n, 100.0 * by_search / n,
                   settings.operand_count ? paths[i] : strrchr(paths[i], '/') + 1);
        }
        fflush(stdout);
        free(exams[i].positions);
        free(exams[i].good);
    }
    free(exams);
    globfree(&own);
}
