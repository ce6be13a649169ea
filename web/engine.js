// The way to page.c, and the shapes of its answers. A side is 0 for the first player, or 1.
"use strict";

/** @typedef {{name: string, bytes: Uint8Array}} NamedFile */
/** @typedef {{name: string, cell: number}} Move */
/** @typedef {{rows: number, columns: number, levels: string[], names: string[], stones: string,
 *             history: (Move & {mover: number, forced: number})[], legal: Move[], mover: number,
 *             forced: number, winner: number, solvable: number, lead?: number}} Position */
/** @typedef {"prior" | "visits" | "value" | "policy"} Measure */
/** @typedef {Move & Record<Measure, number> & {proof: string, chosen: number}} Weighed */
/** @typedef {{rollouts: number, value: number, moves: Weighed[]}} Opinion */
/** @typedef {Move & {q: number, p: number, n: number, u: number, proof: string,
 *                    chosen: number}} Option */
/** @typedef {{node: number, mover: number, visits: number, options: Option[]}} Choice */
/** @typedef {{name: string, node: number, visits: number, value: number, proven: number,
 *             children: TreeNode[]}} TreeNode */
/** @typedef {{choices: Choice[], leaf: number, proven: number, stones: string,
 *             tree: TreeNode}} Rollout */
/** @typedef {"elo" | "mistakes" | "policy_loss" | "value_loss"} Figure */
/** @typedef {Opinion & {seconds: number, games: number} & Partial<Record<Figure, number>>} Report */

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

const packed = new Map(
    [...document.querySelectorAll("script[data-file]")].map((script) => [
        String(script.getAttribute("data-file")),
        script,
    ]),
);
/** @type {Map<string, NamedFile>} */
const unpacked = new Map();

/** One of the files that pack.sh put in the page.
 * @param {string} name @returns {NamedFile} */
function unpack(name) {
    let file = unpacked.get(name);
    if (file) return file;
    const text = atob(String(/** @type {Element} */ (packed.get(name)).textContent));
    file = { name, bytes: new Uint8Array(text.length) };
    for (let i = 0; i < text.length; i++) file.bytes[i] = text.charCodeAt(i);
    unpacked.set(name, file);
    return file;
}

const workerAddress = URL.createObjectURL(
    new Blob([String(byId("worker").textContent)], { type: "text/javascript" }),
);

/** @typedef {{answer(answer: any, last: boolean): void, fail(message: string): void,
 *             file?(bytes: Uint8Array): void}} Listener */

/** A worker that does one thing at a time. Whatever it was doing is dropped for the next. */
class Engine {
    constructor() {
        /** @type {Worker | null} */
        this.worker = null;
        /** @type {NamedFile[]} */
        this.files = [];
        this.request = 0;
        this.busy = false;
    }

    /** @param {string} game @param {NamedFile[]} files @param {string[]} words
     * @param {Listener} listener */
    ask(game, files, words, listener) {
        const wanted = [unpack(`${game}.wasm`), ...files];
        const same = wanted.length === this.files.length &&
            wanted.every((f, i) => f === this.files[i]);
        if (!same) this.end();
        const request = ++this.request;
        if (!this.worker) {
            this.worker = new Worker(workerAddress);
            this.worker.postMessage({ request, code: wanted[0].bytes, files });
            this.files = wanted;
        }
        this.busy = true;
        this.worker.onerror = () => listener.fail("this browser could not start the program");
        this.worker.onmessage = ({ data }) => {
            if ("error" in data) { // the program has ended, whichever request it was on
                this.end();
                if (data.request === request) listener.fail(data.error);
                else this.ask(game, files, words, listener);
            } else if (data.request === this.request && data.file) {
                if (listener.file) listener.file(data.file);
            } else if (data.request === this.request) {
                this.busy = !data.last;
                listener.answer(data.answer, data.last);
            }
        };
        this.worker.postMessage({ request, words });
    }

    /** Stops after the step that is under way. */
    rest() {
        if (!this.busy || !this.worker) return;
        this.worker.postMessage({ request: ++this.request });
        this.worker.onmessage = ({ data }) => "error" in data && this.end();
        this.busy = false;
    }

    /** Stops now, and forgets the net. */
    end() {
        if (this.worker) {
            this.worker.onmessage = null;
            this.worker.terminate();
        }
        this.worker = null;
        this.files = [];
        this.busy = false;
    }
}
