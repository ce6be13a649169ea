// The train command: azero.cu's loop, with a run's reports and checkpoints around it.
#pragma once
#include "check.h"
#include "run.h"

static void train_command(void) {
    prepare_run();
    check_game(8); // a new game's worst bugs should show here, with a board, and not on the GPU
    const char *why;
    Run run = new_run(recipe_from_flags(choose_rung(shape_from_flags(), true, &why)));
    open_run(&run, why);
    while (progress(&run) < 1) {
        int64_t updates = run.updates;
        bool generation_ended = advance(&run);
        watch_run(&run, run.updates - updates);
        if (generation_ended) report_generation(&run);
        checkpoint_if_due(&run);
    }
    close_run(&run);
}
