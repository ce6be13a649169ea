// Runs page.c away from the page's own thread, and is its operating system: as much of WASI as a
// clock, standard output and a few files in memory need.
"use strict";

/** @typedef {{bytes: Uint8Array, size: number}} Stored */
/** @typedef {{memory: WebAssembly.Memory, _initialize(): void, make_room(bytes: number): number,
 *             begin(words: number): void, go_on(): number}} Program */

/** @type {Map<string, Stored>} */
const files = new Map();
/** @type {{file: Stored, at: number}[]} */
const descriptors = [];
/** @type {Program} */
let program;
let request = 0; // the newest, and the only one that is worked on
let printed = "";
let complaint = "";

const DIRECTORY = 3;
const [BAD_DESCRIPTOR, NO_FILE, NOT_SUPPORTED, REGULAR_FILE, CREATE] = [8, 44, 52, 4, 1];
const view = () => new DataView(program.memory.buffer);
/** @param {number} at @param {number} size */
const memory = (at, size) => new Uint8Array(program.memory.buffer, at, size);
/** @param {number} at @param {number} size */
const textAt = (at, size) => new TextDecoder().decode(memory(at, size));

/** Calls `move` with each buffer of a list, and stores the sum of what it returns.
 * @param {number} list @param {number} count @param {number} result
 * @param {(buffer: Uint8Array) => number} move */
function transfer(list, count, result, move) {
    let total = 0;
    for (let at = list; at < list + 8 * count; at += 8) {
        total += move(memory(view().getUint32(at, true), view().getUint32(at + 4, true)));
    }
    view().setUint32(result, total, true);
}

/** @param {{file: Stored, at: number}} from @param {Uint8Array} buffer */
function read(from, buffer) {
    const part = from.file.bytes.subarray(
        from.at,
        Math.min(from.at + buffer.length, from.file.size),
    );
    buffer.set(part);
    from.at += part.length;
    return part.length;
}

/** @param {number} fd @param {Uint8Array} buffer */
function write(fd, buffer) {
    if (fd === 2) {
        complaint += new TextDecoder().decode(buffer);
    } else if (fd === 1) {
        printed += new TextDecoder().decode(buffer);
    } else {
        const { file, at } = descriptors[fd];
        const end = (descriptors[fd].at += buffer.length);
        if (end > file.bytes.length) {
            const old = file.bytes;
            (file.bytes = new Uint8Array(2 * end)).set(old);
        }
        file.bytes.set(buffer, at);
        file.size = Math.max(file.size, end);
    }
    return buffer.length;
}

/** Each returns an error's number, or nothing. 64-bit arguments arrive as BigInts.
 * @type {Record<string, (...numbers: number[]) => number | void>} */
const system = {
    clock_time_get: (_clock, _precision, result) =>
        view().setBigUint64(result, BigInt(Math.round(performance.now() * 1e6)), true),
    environ_sizes_get(count, size) {
        memory(count, 4).fill(0);
        memory(size, 4).fill(0);
    },
    proc_exit() {
        throw new Error(complaint.replace("azero: ", "").trim());
    },
    fd_prestat_get: (fd, result) =>
        fd === DIRECTORY ? memory(result, 8).set([0, 0, 0, 0, 1, 0, 0, 0]) : BAD_DESCRIPTOR,
    fd_prestat_dir_name: (_fd, name) => memory(name, 1).set([".".charCodeAt(0)]),
    fd_fdstat_get: (_fd, result) => memory(result, 24).fill(255).set([REGULAR_FILE, 0, 0, 0]),
    fd_filestat_get(fd, result) {
        memory(result, 64).fill(0)[16] = REGULAR_FILE;
        view().setUint32(result + 32, descriptors[fd].file.size, true);
    },
    path_open(_directory, _lookup, path, size, how, _rights, _inherited, _flags, result) {
        if (how & CREATE) files.set(textAt(path, size), { bytes: new Uint8Array(), size: 0 });
        const file = files.get(textAt(path, size));
        if (!file) return NO_FILE;
        const fd = Math.max(descriptors.length, DIRECTORY + 1);
        descriptors[fd] = { file, at: 0 };
        return view().setUint32(result, fd, true);
    },
    // A file is renamed into place when it is whole, and then the page gets it.
    path_rename(_directory, path, size) {
        const file = files.get(textAt(path, size));
        return file ? postMessage({ request, file: file.bytes.slice(0, file.size) }) : NO_FILE;
    },
    fd_read: (fd, list, count, result) =>
        transfer(list, count, result, (buffer) => read(descriptors[fd], buffer)),
    fd_pread(fd, list, count, offset, result) {
        const from = { file: descriptors[fd].file, at: Number(offset) };
        transfer(list, count, result, (buffer) => read(from, buffer));
    },
    fd_write: (fd, list, count, result) =>
        transfer(list, count, result, (buffer) => write(fd, buffer)),
    fd_seek(fd, offset, whence, result) {
        const open = descriptors[fd];
        open.at = Number(offset) + [0, open.at, open.file.size][whence];
        view().setBigUint64(result, BigInt(open.at), true);
    },
    fd_sync() {},
    fd_close(fd) {
        if (fd === descriptors.length - 1) descriptors.pop();
    },
};

/** @param {Uint8Array} code */
function load(code) {
    const calls = new Proxy(system, {
        get: (_, name) => system[String(name)] || (() => NOT_SUPPORTED),
    });
    const module = new WebAssembly.Module(code);
    const instance = new WebAssembly.Instance(module, { wasi_snapshot_preview1: calls });
    program = /** @type {Program} */ (/** @type {unknown} */ (instance.exports));
    program._initialize();
}

/** @param {() => void} action */
function attempt(action) {
    try {
        action();
    } catch (error) {
        postMessage({ request, error: error instanceof Error ? error.message : String(error) });
        close();
    }
}

// Between steps a message goes round, so that a newer request can overtake it. A timer would do,
// but for being slowed down in a tab that is hidden.
const loop = new MessageChannel();
loop.port1.onmessage = (/** @type {MessageEvent} */ { data }) =>
    attempt(() => {
        if (data !== request) return;
        const more = program.go_on();
        if (printed) postMessage({ request, answer: JSON.parse(printed), last: !more });
        printed = "";
        if (more) loop.port2.postMessage(request);
    });

self.onmessage = (/** @type {MessageEvent} */ { data }) =>
    attempt(() => {
        request = data.request;
        if (data.code) load(data.code);
        for (const { name, bytes } of data.files || []) {
            files.set(name, { bytes, size: bytes.length });
        }
        if (!data.words) return;
        const text = new TextEncoder().encode(data.words.join("\0") + "\0");
        memory(program.make_room(text.length), text.length).set(text);
        program.begin(data.words.length);
        loop.port2.postMessage(request);
    });
