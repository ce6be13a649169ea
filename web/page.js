// What the page does. Its whole state is the settings, which are also its address, and the nets.
// A change goes to `update`, which asks page.c about it; each answer is kept, and `render` draws them.
"use strict";

const [RED, BLUE, BLACK, WHITE] = ["#dc3d35", "#2b6fdb", "#20242c", "#fbfbf8"];

/** @type {Record<string, Game>} */
const GAMES = {
    tictactoe: {
        title: "Tic-tac-toe",
        look: "noughts",
        sides: ["X", "O"],
        colours: [RED, BLUE],
        seconds: 5,
        rules: "Get three in a row.",
    },
    connect4: {
        title: "Connect 4",
        look: "drop",
        sides: ["Red", "Yellow"],
        colours: [RED, "#f7c325"],
        seconds: 60,
        rules: "Drop a disc into a column. Four in a row wins: across, upright or slanting.",
    },
    hex7: {
        title: "Hex",
        look: "hex",
        sides: ["Red", "Blue"],
        colours: [RED, BLUE],
        seconds: 120,
        rules:
            "Join your two edges with a chain of stones. Red goes from top to bottom, and Blue from left to right.",
    },
    reversi6: {
        title: "Reversi",
        look: "reversi",
        sides: ["Black", "White"],
        colours: [BLACK, WHITE],
        seconds: 120,
        rules:
            "Trap a line of the other colour between two of your discs, and it turns over. When nobody can move, most discs wins.",
    },
    go9: {
        title: "Go",
        look: "go",
        sides: ["Black", "White"],
        colours: [BLACK, WHITE],
        seconds: 300,
        rules:
            "A group with no empty point beside it is taken. After two passes each side scores its stones and the points that it surrounds, and White gets 7.5 more. All stones count as alive, so take the dead ones before you pass.",
    },
};
const offered = Object.keys(GAMES).filter((game) => packed.has(`${game}.wasm`));

/** @type {Record<Measure, string>} */
const MEANINGS = {
    prior: "The prior is the network’s first guess, before any search.",
    visits: "Visits are the rollouts that began with a move.",
    value:
        "A move’s value is the score that the search expects from it: 0 for a loss, 1 for a win.",
    policy:
        "The improved policy is what the search concludes, and what the network is trained to guess.",
};

// ==== Settings and the address ==================================================================

const STEPS = 100;
/** A setting is one of some words, or a number with a slider. `stops` are a slider's, if uneven.
 * @type {Record<string, {usual: string, words?: string[], range?: number[], stops?: number[]}>} */
const SETTINGS = {
    game: { usual: offered.includes("connect4") ? "connect4" : offered[0], words: offered },
    moves: { usual: "" },
    tab: { usual: "play", words: ["play", "think", "step", "learn"] },
    level: { usual: "2", words: ["1", "2", "3", "4", "5"] },
    side: { usual: "first", words: ["first", "second"] },
    show: { usual: "policy", words: MEASURES },
    cpuct: { usual: "0.5", range: [0, 5, 0.05] },
    noise: { usual: "0", range: [0, 1, 0.05] },
    rollouts: {
        usual: "600",
        range: [1, 20000, 1],
        stops: [1, 2, 4, 8, 16, 32, 64, 100, 200, 400, 600, 1000, 2000, 5000, 10000, 20000],
    },
    step: { usual: "1", range: [1, STEPS, 1] },
    "train-cpuct": { usual: "0.5", range: [0, 5, 0.05] },
    "train-noise": { usual: "0.25", range: [0, 1, 0.05] },
    seconds: {
        usual: "",
        range: [1, 1800, 1],
        stops: [1, 2, 3, 5, 10, 20, 30, 60, 120, 180, 300, 600, 1200, 1800],
    },
};
/** @type {Record<string, string>} */
const settings = {};

/** @param {string} text */
function complain(text) {
    byId("message").hidden = false;
    byId("message").children[0].textContent = text;
}

/** What is wrong with a setting, or "". The moves are page.c's to judge.
 * @param {string} name @param {string} value */
function faultIn(name, value) {
    if (!Object.keys(SETTINGS).includes(name)) return `there is no setting '${name.slice(0, 40)}'`;
    const { words, range } = SETTINGS[name];
    const instead = `, not '${value.slice(0, 40)}'`;
    if (words) {
        return words.includes(value) ? "" : `${name} is one of ${words.join(", ")}${instead}`;
    }
    if (!range) return value.includes("\0") ? "the moves are not plain text" : "";
    const [low, high, by] = range;
    const plain = (by === 1 ? /^\d+$/ : /^\d*\.?\d+$/).test(value);
    return plain && Number(value) >= low && Number(value) <= high
        ? ""
        : `${name} is a ${by === 1 ? "whole " : ""}number from ${low} to ${high}${instead}`;
}

function readAddress() {
    byId("message").hidden = true;
    const next = Object.fromEntries(
        Object.keys(SETTINGS).map((name) => [name, SETTINGS[name].usual]),
    );
    const faults = [];
    for (const [name, value] of new URLSearchParams(location.hash.slice(1))) {
        const fault = faultIn(name, value);
        if (fault) faults.push(fault);
        else next[name] = value;
    }
    if (faults.some((fault) => fault.startsWith("game"))) next.moves = "";
    update(next);
    if (faults.length) complain(`Part of the address was left out: ${faults[0]}.`);
}

// Browsers limit how often the address may change, and a slider would pass that.
let addressTimer = 0;
function writeAddress() {
    const changed = Object.entries(settings).filter(([name, value]) =>
        name === "game" || value !== SETTINGS[name].usual
    );
    clearTimeout(addressTimer);
    addressTimer = setTimeout(
        () => history.replaceState(null, "", `#${new URLSearchParams(changed)}`),
        150,
    );
}

// ==== Asking page.c =============================================================================

const [referee, thinker, solver, trainer] = [
    new Engine(),
    new Engine(),
    new Engine(),
    new Engine(),
];

/** @typedef {{label: string, file: NamedFile}} Net */
/** What each game keeps while another is shown. `seenAt` is the position whose priors training reports.
 * @typedef {{nets: Net[], net: Net, trained: Net | null, runs: Report[][], seenAt: string}} Shelf */
/** @type {Record<string, Shelf>} */
const shelves = {};

function shelf() {
    if (!shelves[settings.game]) {
        const net = {
            label: "shipped",
            file: unpack(`${settings.game}.safetensors`),
        };
        shelves[settings.game] = { nets: [net], net, trained: null, runs: [], seenAt: "" };
    }
    return shelves[settings.game];
}

/** @type {Position | null} */
let position = null; // until the referee answers, the one before
/** @type {Opinion | null} */
let opinion = null;
/** @type {Rollout[]} */
let rollouts = [];
/** @type {Map<string, string>} */
let exact = new Map();
let solving = "";
let trainingGame = "";
/** @type {Set<string>} */
const unsaved = new Set(); // games whose newest net would take long to train again
let [solveTimer, replyTimer, runTimer] = [0, 0, 0];

const seconds = () => Number(settings.seconds) || GAMES[settings.game].seconds;
const personsSide = () => (settings.side === "first" ? 0 : 1);
/** @param {Move[]} moves */
const spelt = (moves) =>
    moves.map((move) => move.name).join(settings.game === "connect4" ? "" : " ");

/** @param {Record<string, string>} changes */
function update(changes) {
    const changed = Object.keys(changes).filter((name) => changes[name] !== settings[name]);
    Object.assign(settings, changes);
    writeAddress();
    if (changed.includes("game")) position = null;
    if (changed.some((name) => ["game", "moves", "tab"].includes(name))) stopRunning();
    if (changed.includes("game") || changed.includes("moves")) describe();
    else if (
        changed.some((name) =>
            ["tab", "level", "side", "cpuct", "noise", "rollouts"].includes(name)
        )
    ) think();
    render();
}

function describe() {
    thinker.rest();
    clearTimeout(replyTimer);
    clearTimeout(solveTimer);
    if (solver.busy) solver.end();
    [opinion, rollouts, exact, solving] = [null, [], new Map(), ""];
    referee.ask(settings.game, [], ["describe", settings.moves], {
        answer(/** @type {Position} */ answer) {
            position = answer;
            think();
            render();
        },
        fail(message) {
            complain(
                settings.moves
                    ? `The moves in the address were left out: ${message}.`
                    : `This browser cannot run the page: ${message}.`,
            );
            if (settings.moves) update({ moves: "" });
        },
    });
}

/** @param {Move} move */
function play(move) {
    if (position && !referee.busy) update({ moves: spelt([...position.history, move]) });
}

/** @param {string} task @param {string[]} flags @param {Listener["answer"]} answer */
function askNet(task, flags, answer) {
    const { file } = shelf().net;
    thinker.ask(settings.game, [file], [task, settings.moves, `--net=${file.name}`, ...flags], {
        answer(reply, last) {
            answer(reply, last);
            render();
        },
        fail: (message) => complain(`The network failed: ${message}.`),
    });
}

/** Sets the net to work on whatever this tab shows. */
function think() {
    const p = position;
    thinker.rest();
    clearTimeout(replyTimer);
    if (!p || referee.busy || !p.legal.length) return;
    const flags = [`--cpuct=${settings.cpuct}`, `--noise=${settings.noise}`];
    if (settings.tab === "think") {
        askNet(
            "search",
            [...flags, `--rollouts=${settings.rollouts}`],
            (answer) => (opinion = answer),
        );
        if (!solving) solve(p);
    } else if (settings.tab === "step") {
        let done = 0;
        askNet("trace", [...flags, `--rollouts=${STEPS}`], (answer) => (rollouts[done++] = answer));
    } else if (settings.tab === "play" && p.forced) {
        replyTimer = setTimeout(() => play(p.legal[0]), 900);
    } else if (settings.tab === "play" && p.mover !== personsSide()) {
        const due = performance.now() + 300; // the eye misses a reply that comes at once
        askNet(
            "reply",
            [`--level=${settings.level}`, `--seed=${Math.floor(Math.random() * 1e9)}`],
            (move) => {
                replyTimer = setTimeout(() => play(move), due - performance.now());
            },
        );
    } else if (settings.tab === "play") {
        askNet("open", [], () => {}); // so that the first reply need not wait for it
    }
}

/** @param {Position} p */
function solve(p) {
    const SOLVED = "Exact results assume perfect play by both sides.";
    const giveUp = () => {
        solver.end();
        solving =
            "Solving this position would take too long, so the only exact results are those proven so far.";
        render();
    };
    if (!p.solvable) return giveUp();
    solving = "Solving it exactly…";
    solveTimer = setTimeout(giveUp, 10000);
    solver.ask(settings.game, [], ["solve", settings.moves], {
        answer({ name, result }, last) {
            exact.set(name, result);
            if (last) clearTimeout(solveTimer);
            if (last) solving = SOLVED;
            render();
        },
        fail: giveUp,
    });
}

function train() {
    const { game } = settings;
    const mine = shelf();
    const exams = [...packed.keys()].filter((name) => name.startsWith(`${game}-`));
    const name = `${game}-trained.safetensors`;
    const net = {
        label: `trained here, run ${mine.runs.length + 1}`,
        file: { name, bytes: new Uint8Array() },
    };
    /** @type {Report[]} */
    const run = [];
    mine.runs.push(run);
    mine.seenAt = position && position.legal.length ? settings.moves : "";
    trainingGame = game;
    const flags = [
        `--cpuct=${settings["train-cpuct"]}`,
        `--noise=${settings["train-noise"]}`,
        `--minutes=${seconds() / 60}`,
        `--seed=${mine.runs.length}`,
        `--net=${name}`,
    ];
    trainer.ask(game, exams.map(unpack), ["train", mine.seenAt, ...flags, ...exams], {
        file(bytes) {
            net.file = { name, bytes };
            if (mine.trained !== net) mine.nets.push(mine.trained = net);
        },
        answer(/** @type {Report} */ report) {
            run.push(report);
            if (report.seconds > 30) unsaved.add(game);
            render();
        },
        fail(message) {
            complain(`Training failed: ${message}.`);
            render();
        },
    });
    update({ moves: mine.seenAt });
}

/** A file joins the nets only once page.c has read it.
 * @param {File} chosen */
async function openNet(chosen) {
    const [game, mine, reader] = [settings.game, shelf(), new Engine()];
    /** @param {string} message */
    const fail = (message) => complain(`The file was not opened: ${message}.`);
    if (chosen.size > 1e8) return fail(`${chosen.name} is over the page’s limit of 100 MB`);
    const buffer = await chosen.arrayBuffer().catch(() => fail(`${chosen.name} cannot be read`));
    if (!buffer) return;
    const file = { name: chosen.name, bytes: new Uint8Array(buffer) };
    reader.ask(game, [file], ["open", "", `--net=${file.name}`], {
        answer({ width, depth, conv }) {
            reader.end();
            mine.nets.push(
                mine.net = {
                    label: `${file.name} (${conv ? "conv " : ""}${width}×${depth})`,
                    file,
                },
            );
            byId("message").hidden = true;
            think();
            render();
        },
        fail,
    });
}

// ==== Drawing ===================================================================================

/** @param {string} id @param {Child[]} children */
const fill = (id, ...children) => byId(id).replaceChildren(...children);
/** @param {string} id @param {unknown} condition */
const enable = (id, condition) => byId(id).toggleAttribute("disabled", !condition);

/** Redraws only when `key` has changed, so that nothing is replaced under a finger.
 * @param {string} id @param {unknown} key @param {() => Child[]} draw */
function refill(id, key, draw) {
    if (drawn.get(id) !== JSON.stringify(key)) fill(id, ...draw());
    drawn.set(id, JSON.stringify(key));
}
/** @type {Map<string, string>} */
const drawn = new Map();

/** Where undo goes: to the last move, or in a game to the person's last real choice. Or -1.
 * @param {Position} p */
const undoTo = (p) =>
    p.history.map((move) =>
        settings.tab !== "play" || (move.mover === personsSide() && !move.forced)
    ).lastIndexOf(true);

/** @param {Game} game @param {Position} p @returns {Child[]} */
function statusOf(game, p) {
    const playing = settings.tab === "play";
    const last = p.history[p.history.length - 1];
    if (!p.legal.length) {
        const discs = [..."XO"].map((stone) => p.stones.split(stone).length - 1);
        const score = p.lead
            ? ` by ${Math.abs(p.lead)}`
            : game.look === "reversi"
            ? `, ${Math.max(...discs)} to ${Math.min(...discs)}`
            : "";
        if (p.winner < 0) return [`A draw${score}.`];
        const who = !playing
            ? `${game.sides[p.winner]} wins`
            : p.winner === personsSide()
            ? "You win"
            : "azero wins";
        return [chip(game, p.winner), `${who}${score}.`];
    }
    const passed = last && last.cell < 0 ? `${game.sides[last.mover]} passed. ` : "";
    const turn = p.forced
        ? `${game.sides[p.mover]} must pass`
        : !playing
        ? `${game.sides[p.mover]} to move`
        : p.mover === personsSide()
        ? "Your move"
        : "azero is thinking…";
    return [passed, chip(game, p.mover), turn];
}

function renderControls() {
    byId("main").className = settings.tab;
    for (const element of document.querySelectorAll("[data-tab]")) {
        element.toggleAttribute(
            "hidden",
            !String(element.getAttribute("data-tab")).includes(settings.tab),
        );
    }
    for (
        const button of /** @type {NodeListOf<HTMLButtonElement>} */ (document.querySelectorAll(
            "[data-set]",
        ))
    ) {
        button.setAttribute(
            "aria-pressed",
            String(settings[String(button.dataset.set)] === button.value),
        );
    }
    for (const slider of sliders) {
        const { stops } = SETTINGS[slider.name];
        const value = slider.name === "seconds" ? seconds() : Number(settings[slider.name]);
        slider.value = String(stops ? stops.findIndex((stop) => stop >= value) : value);
        slider.setAttribute("aria-valuetext", String(value));
        /** @type {Element} */ (slider.previousElementSibling).textContent = String(value);
    }
    const { nets, net } = shelf();
    refill(
        "nets",
        [nets.map(({ label }) => label), nets.indexOf(net)],
        () => nets.map((each) => html("option", each === net ? { selected: "" } : {}, each.label)),
    );
}

/** @param {Game} game @param {Position} p @returns {Mark[]} */
function renderThinking(game, p) {
    const show = /** @type {Measure} */ (settings.show);
    fill("meaning", MEANINGS[show]);
    fill("solving", solving);
    fill("weighed", ...(opinion ? drawMoves(opinion, exact) : []));
    enable("best", opinion);
    if (opinion) {
        fill(
            "verdict",
            `After ${opinion.rollouts} rollout${opinion.rollouts > 1 ? "s" : ""} it expects ${
                game.sides[p.mover]
            } to score `,
            html("b", { class: "value", title: opinion.value }, opinion.value.toFixed(2)),
            " out of 1.",
        );
    } else {fill(
            "verdict",
            p.legal.length ? "Thinking…" : "The game is over. Undo a move to see what it thinks.",
        );}
    return opinion ? marksOf(opinion, show, exact) : [];
}

/** @param {Game} game @param {Position} p @param {Rollout | undefined} rollout @returns {Mark[]} */
function renderStep(game, p, rollout) {
    const step = Number(settings.step);
    enable("back", step > 1);
    enable("next", step < STEPS);
    fill("run", runTimer ? "Pause" : "Run");
    const shape = byId("tree").offsetWidth / byId("tree").offsetHeight;
    refill("tree", [rollout, shape], () => (rollout ? [drawTree(rollout, shape)] : []));
    const leaf = rollout && rollout.choices.slice(-1)[0];
    const drawnLeaf = leaf && document.querySelector(`[data-node="${leaf.node}"]`);
    if (drawnLeaf && !thinker.busy) {
        const { left, width } = byId("tree").getBoundingClientRect();
        byId("tree").scrollLeft += drawnLeaf.getBoundingClientRect().left - left - width / 2;
    }
    refill(
        "choices",
        [settings.game, rollout],
        () => (rollout
            ? rollout.choices.map((choice, depth) => drawChoice(game, choice, depth))
            : []),
    );
    if (!rollout) {
        fill("story", p.legal.length ? "Thinking…" : "The game is over. Undo a move to search.");
        return [];
    }
    const path = rollout.choices.map((choice) =>
        choice.options.filter((option) => option.chosen)[0]
    );
    fill(
        "story",
        path.length
            ? `Rollout ${step} follows ${path.map((move) => move.name).join(", ")}. There `
            : "The first rollout stays where it is, to get the priors. Here ",
        rollout.proven && path.length ? "the result is certain: " : "the network guesses ",
        html("b", { class: "value" }, rollout.leaf.toFixed(2)),
        ` for ${game.sides[p.mover]}${
            path.length ? ", which joins the mean of each node on the way back" : ""
        }.`,
    );
    return path.map((move, depth) => ({
        cell: move.cell,
        text: String(depth + 1),
        kind: "order",
        share: 0,
    }));
}

/** @returns {Mark[]} */
function renderLearning() {
    const { runs, trained, seenAt } = shelf();
    const [report] = runs.slice(-1).flat().slice(-1);
    const examined = [...packed.keys()].some((name) => name.startsWith(`${settings.game}-`));
    fill("train", trainer.busy ? "Stop" : "Train from nothing");
    enable("challenge", trained);
    enable("save", trained);
    fill(
        "progress",
        trainer.busy && trainingGame !== settings.game
            ? `It is busy learning ${GAMES[trainingGame].title}.`
            : report
            ? `${report.games.toLocaleString("en")} games against itself in ${
                report.seconds.toFixed(0)
            } s${trainer.busy ? "…" : "."}`
            : "No games yet.",
    );
    fill(
        "curves",
        drawCurve("Elo gained", "elo", "visits", runs, seconds()),
        ...(examined ? [drawCurve("Net’s mistakes, %", "mistakes", "loss", runs, seconds())] : []),
        drawCurve("Policy loss", "policy_loss", "policy", runs, seconds()),
        drawCurve("Value loss", "value_loss", "value", runs, seconds()),
    );
    return report && seenAt === settings.moves ? marksOf(report, "prior", new Map()) : [];
}

let cursor = ""; // the move that the keyboard is on

function render() {
    const [game, p, { tab }] = [GAMES[settings.game], position, settings];
    if (p) {
        refill(
            "levels",
            p.levels,
            () =>
                p.levels.map((name, i) =>
                    html("button", { "data-set": "level", value: i + 1 }, name)
                ),
        );
    }
    renderControls();
    byId("board").setAttribute("aria-busy", String(referee.busy || thinker.busy));
    if (!p || referee.busy) return;
    const rollout = tab === "step" ? rollouts[Number(settings.step) - 1] : undefined;
    const marks = tab === "think"
        ? renderThinking(game, p)
        : tab === "step"
        ? renderStep(game, p, rollout)
        : tab === "learn"
        ? renderLearning()
        : [];
    const playable = tab !== "play" || (p.mover === personsSide() && !p.forced);
    const stones = rollout ? rollout.stones : p.stones;
    refill(
        "board",
        [settings.game, settings.moves, stones, playable],
        () => [drawBoard(game, p, stones, playable)],
    );
    refill(
        "marks",
        [drawn.get("board"), marks],
        () =>
            marks.filter((mark) => mark.cell >= 0).map((mark) =>
                drawMark(game, centre(game, p, mark.cell), mark)
            ),
    );
    if (document.activeElement === byId("board")) moveCursor(0, 0);
    refill("status", [settings.game, settings.moves, settings.side, tab], () => statusOf(game, p));
    fill("rules", game.rules);
    fill("record", p.history.map((move) => move.name).join(" ") || "None yet.");
    enable("undo", undoTo(p) >= 0);
    enable("restart", p.history.length);
    byId("pass").hidden = !p.legal.some((move) => move.cell < 0);
    enable("pass", playable);
}

// ==== Listening =================================================================================

/** Puts the keyboard on the nearest legal move in that direction, or with none, on the nearest.
 * @param {number} dx @param {number} dy */
function moveCursor(dx, dy) {
    const p = position;
    if (!p) return;
    /** @param {string} name */
    const place = (
        name,
    ) => [p.names.indexOf(name) % p.columns, Math.floor(p.names.indexOf(name) / p.columns)];
    const middle = p.names[Math.floor(Math.min(p.names.length, p.stones.length) / 2)];
    const [x, y] = place(p.names.includes(cursor) ? cursor : middle);
    const targets = [...byId("board").querySelectorAll(".target")];
    let nearest = Infinity;
    for (const target of targets) {
        const name = String(target.getAttribute("data-move"));
        const [right, down] = [place(name)[0] - x, place(name)[1] - y];
        const distance = Math.abs(right) * (dy ? 10 : 1) + Math.abs(down) * (dx ? 10 : 1);
        if (distance >= nearest || ((dx || dy) && right * dx + down * dy <= 0)) continue;
        [nearest, cursor] = [distance, name];
    }
    for (const target of targets) {
        target.classList.toggle("cursor", target.getAttribute("data-move") === cursor);
    }
    if (targets.length) {
        byId("board").setAttribute(
            "aria-label",
            `Board, on ${cursor}. Arrow keys choose a move, and Enter plays it.`,
        );
    }
}

/** @param {string | null} name */
function playByName(name) {
    const move = position && position.legal.find((legal) => legal.name === name);
    if (move && (settings.tab !== "play" || (position && position.mover === personsSide()))) {
        play(move);
    }
}

function stopRunning() {
    clearInterval(runTimer);
    runTimer = 0;
}

/** @param {number} by */
function stepBy(by) {
    const step = Math.max(1, Math.min(STEPS, Number(settings.step) + by));
    if (step === STEPS) stopRunning();
    update({ step: String(step) });
}

/** @type {Record<string, () => void>} */
const BUTTONS = {
    dismiss: () => (byId("message").hidden = true),
    undo: () => position && update({ moves: spelt(position.history.slice(0, undoTo(position))) }),
    restart: () => update({ moves: "" }),
    pass: () => playByName("pass"),
    best: () => opinion && play(opinion.moves.filter((move) => move.chosen)[0]),
    back: () => stepBy(-1),
    next: () => stepBy(1),
    run() {
        if (runTimer) stopRunning();
        else runTimer = setInterval(stepBy, 600, 1);
        update(settings.step === String(STEPS) ? { step: "1" } : {});
    },
    train() {
        if (trainer.busy) trainer.rest();
        else train();
        render();
    },
    challenge() {
        shelf().net = shelf().trained || shelf().net;
        update({ tab: "play", moves: "" });
    },
    save() {
        unsaved.delete(settings.game);
        const { file } = shelf().trained || shelf().net;
        const href = URL.createObjectURL(new Blob([file.bytes]));
        /** @type {HTMLElement} */ (html("a", { href, download: file.name })).click();
        setTimeout(() => URL.revokeObjectURL(href), 60000);
    },
    open: () => byId("file").click(),
};

document.addEventListener("click", (event) => {
    const target = /** @type {Element} */ (event.target);
    const button = target.closest("button");
    if (!button) playByName(target.getAttribute("data-move"));
    else if (button.dataset.set === "game" && button.value !== settings.game) {
        update({ game: button.value, moves: "", seconds: "" });
    } else if (button.dataset.set) update({ [button.dataset.set]: button.value });
    else BUTTONS[button.id]();
});

byId("board").addEventListener("focus", () => moveCursor(0, 0));
byId("board").addEventListener("keydown", (event) => {
    const arrow = ["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"].indexOf(event.key);
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (arrow >= 0) moveCursor([-1, 1, 0, 0][arrow], [0, 0, -1, 1][arrow]);
    else if (event.key === "Enter" || event.key === " ") playByName(cursor);
    else if (event.key === "Backspace") byId("undo").click();
    else return playByName(event.key);
    event.preventDefault();
});

const sliders = [
    .../** @type {NodeListOf<HTMLInputElement>} */ (document.querySelectorAll("input[type=range]")),
];
for (const slider of sliders) {
    const { range = [], stops } = SETTINGS[slider.name];
    [slider.min, slider.max, slider.step] = (stops ? [0, stops.length - 1, 1] : range).map(String);
    slider.addEventListener(
        "input",
        () => update({ [slider.name]: stops ? String(stops[slider.valueAsNumber]) : slider.value }),
    );
}

byId("nets").addEventListener("change", (event) => {
    shelf().net = shelf().nets[/** @type {HTMLSelectElement} */ (event.target).selectedIndex];
    think();
    render();
});
byId("file").addEventListener("change", (event) => {
    const input = /** @type {HTMLInputElement} */ (event.target);
    if (input.files && input.files.length) openNet(input.files[0]);
    input.value = "";
});
addEventListener("hashchange", readAddress);
addEventListener("resize", render);
addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());

fill(
    "games",
    ...offered.map((game) =>
        html("button", { "data-set": "game", value: game }, GAMES[game].title)
    ),
);
readAddress();
