// From page.c's answers to boards, tables, trees and curves. Text only ever becomes text nodes.
"use strict";

/** @typedef {{title: string, look: string, sides: string[], colours: string[], seconds: number,
 *             rules: string}} Game */
/** @typedef {Record<string, string | number>} Attributes */
/** @typedef {Node | string} Child */

/** @param {string} space @returns {(tag: string, attributes?: Attributes, ...children: Child[]) => Element} */
const maker = (space) => (tag, attributes = {}, ...children) => {
    const element = document.createElementNS(`http://www.w3.org/${space}`, tag);
    for (const [name, value] of Object.entries(attributes)) {
        element.setAttribute(name, String(value));
    }
    element.append(...children);
    return element;
};
const html = maker("1999/xhtml");
const svg = maker("2000/svg");

/** @param {number} share */
const percent = (share) => `${Math.round(100 * share)}%`;
/** @param {Game} game @param {number} side */
const chip = (game, side) =>
    html("span", { class: "chip", style: `background: ${game.colours[side]}` });

// ==== Boards ====================================================================================
// Neighbouring cells are 100 apart, and the first is at (0, 0).

/** @param {Game} game @param {Position} p @param {number} cell */
function centre(game, p, cell) {
    const [x, y] = [cell % p.columns, Math.floor(cell / p.columns)];
    return game.look === "hex" ? { x: 100 * x + 50 * y, y: 86.6 * y } : { x: 100 * x, y: 100 * y };
}

/** Corner 0 of a hexagon is its top, and they go on clockwise.
 * @param {{x: number, y: number}} at @param {number[]} corners */
const hexagon = (at, corners = [0, 1, 2, 3, 4, 5]) =>
    corners.map((c) =>
        `${at.x + 57.7 * Math.sin((c * Math.PI) / 3)},${at.y - 57.7 * Math.cos((c * Math.PI) / 3)}`
    ).join(" ");

/** @param {Game} game @param {Position} p */
function drawEmptyBoard(game, p) {
    const cells = [...p.stones].map((_, cell) => centre(game, p, cell));
    const [width, height] = [100 * p.columns, 100 * p.rows];
    /** @param {string} fill */
    const slab = (fill) =>
        svg("rect", {
            x: -58,
            y: -58,
            width: width + 16,
            height: height + 16,
            rx: width / 36,
            fill,
        });
    /** @param {number} first @param {number} count @param {number} over @param {string} stroke @param {number} weight */
    const grid = (first, count, over, stroke, weight) => {
        let d = "";
        for (let at = first; at < first + 100 * count; at += 100) {
            d += `M${at} ${-over}V${height - 100 + over}M${-over} ${at}H${width - 100 + over}`;
        }
        return svg("path", { d, stroke, "stroke-width": weight, "stroke-linecap": "round" });
    };
    if (game.look === "noughts") return [slab("white"), grid(50, p.rows - 1, 44, "#c3c9d4", 3)];
    if (game.look === "reversi") return [slab("#2f855a"), grid(-50, p.rows + 1, 50, "#1c5a3b", 3)];
    if (game.look === "go") return [slab("#e3bd77"), grid(0, p.rows, 0, "#5b4522", 3)];
    if (game.look === "drop") {
        return [
            slab("#27499b"),
            ...cells.map(({ x, y }) => svg("circle", { cx: x, cy: y, r: 43, fill: "#f5f4f0" })),
        ];
    }
    /** @param {(cell: number) => boolean} lies @param {number[]} corners @param {number} side */
    const edge = (lies, corners, side) =>
        cells.filter((_, cell) => lies(cell)).map((at) =>
            svg("polyline", {
                points: hexagon(at, corners),
                fill: "none",
                stroke: game.colours[side],
                "stroke-width": 22,
                "stroke-linecap": "round",
                "stroke-linejoin": "round",
            })
        );
    return [
        ...edge((cell) => cell % p.columns === 0, [3, 4, 5], 1),
        ...edge((cell) => cell % p.columns === p.columns - 1, [0, 1, 2], 1),
        ...edge((cell) => cell < p.columns, [5, 0, 1], 0),
        ...edge((cell) => cell >= cells.length - p.columns, [2, 3, 4], 0),
        ...cells.map((at) =>
            svg("polygon", {
                points: hexagon(at),
                fill: "white",
                stroke: "#b4bbc8",
                "stroke-width": 3,
            })
        ),
    ];
}

/** The first row's names give the columns theirs, and the first column's the rows.
 * @param {Game} game @param {Position} p */
function drawLabels(game, p) {
    const size = 6 + 2.8 * p.columns;
    const away = 62 + 0.8 * size;
    const slant = game.look === "hex";
    /** @param {number} x @param {number} y @param {string} text */
    const label = (x, y, text) => svg("text", { x, y, class: "label", "font-size": size }, text);
    const labels = p.names.slice(0, p.columns).map((name, x) =>
        label(100 * x, -away - (slant ? 10 : 0), name[0])
    );
    for (let row = 0; row < p.rows && game.look !== "drop"; row++) {
        const { x, y } = centre(game, p, row * p.columns);
        labels.push(label(x - away, y, p.names[row * p.columns].slice(1)));
    }
    return labels;
}

/** @param {Game} game @param {{x: number, y: number}} at @param {number} side @param {Attributes} more */
function drawStone(game, { x, y }, side, more) {
    const colour = game.colours[side];
    if (game.look !== "noughts") {
        return svg("circle", {
            cx: x,
            cy: y,
            r: game.look === "go" ? 46 : game.look === "drop" ? 43 : 39,
            fill: colour,
            stroke: "#0005",
            "stroke-width": 2,
            ...more,
        });
    }
    const pen = {
        fill: "none",
        stroke: colour,
        "stroke-width": 10,
        "stroke-linecap": "round",
        ...more,
    };
    return side
        ? svg("circle", { cx: x, cy: y, r: 27, ...pen })
        : svg("path", { d: `M${x - 25} ${y - 25}l50 50m0 -50l-50 50`, ...pen });
}

/** A disc whose tint grows with the `share`, and in its corner the exact result.
 * @typedef {{cell: number, text: string, kind: string, share: number, chosen?: boolean,
 *            exact?: string}} Mark
 * @param {Game} game @param {{x: number, y: number}} at @param {Mark} mark */
function drawMark(game, { x, y }, mark) {
    const parts = [];
    if (mark.kind === "order") {
        parts.push(
            svg("circle", {
                cx: x,
                cy: y,
                r: game.look === "noughts" ? 13 : 23,
                fill: "#fff1c9",
                stroke: "#f0a202",
                "stroke-width": 3,
            }),
            svg("text", { x, y, "font-size": game.look === "noughts" ? 16 : 28 }, mark.text),
        );
    } else if (mark.text) {
        parts.push(
            svg("circle", { cx: x, cy: y, r: 37, fill: "white" }),
            svg("circle", {
                cx: x,
                cy: y,
                r: 37,
                class: "tinted",
                "fill-opacity": 0.07 + 0.93 * mark.share,
                stroke: mark.chosen ? "var(--ink)" : "none",
                "stroke-width": 5,
            }),
            svg("text", {
                x,
                y,
                "font-size": mark.text.length > 3 ? 22 : 27,
                fill: mark.share > 0.65 ? "white" : "var(--ink)",
            }, mark.text),
        );
    }
    if (mark.exact) {
        parts.push(
            svg("circle", {
                cx: x + 29,
                cy: y - 29,
                r: 15,
                class: `tinted ${mark.exact}`,
                stroke: "white",
                "stroke-width": 2,
            }),
            svg(
                "text",
                { x: x + 29, y: y - 29, "font-size": 17, fill: "white" },
                mark.exact[0].toUpperCase(),
            ),
        );
    }
    const smaller = game.look === "noughts" && mark.kind !== "order" ? 0.7 : 1; // its cells are large
    const transform = `translate(${x * (1 - smaller)} ${y * (1 - smaller)}) scale(${smaller})`;
    return svg("g", { class: `mark ${mark.kind}`, transform }, ...parts);
}

/** It ends with an empty group for the marks.
 * @param {Game} game @param {Position} p @param {string} stones @param {boolean} playable */
function drawBoard(game, p, stones, playable) {
    const end = centre(game, p, stones.length - 1);
    const margin = 72 + 4.6 * p.columns;
    const sides = game.look === "drop" ? 60 : margin;
    const below = game.look === "hex" ? 72 : 60;
    const board = svg(
        "svg",
        { viewBox: `${-sides} ${-margin} ${end.x + 2 * sides} ${end.y + margin + below}` },
        ...drawEmptyBoard(game, p),
        ...drawLabels(game, p),
    );
    [...stones].forEach((stone, cell) => {
        const side = "XO".indexOf(stone);
        if (side < 0) return;
        const name = game.look === "drop" ? `column ${p.names[cell % p.columns]}` : p.names[cell];
        board.append(
            drawStone(game, centre(game, p, cell), side, {
                opacity: stone === p.stones[cell] ? 1 : 0.55, // or else only imagined
                role: "img",
                "aria-label": `${game.sides[side]}, ${name}`,
            }),
        );
    });
    const last = p.history[p.history.length - 1];
    if (last && last.cell >= 0 && stones[last.cell] !== ".") {
        const { x, y } = centre(game, p, last.cell);
        const light = game.look !== "noughts" && (!last.mover || game.look === "hex");
        board.append(
            svg("circle", {
                cx: x,
                cy: y,
                r: game.look === "noughts" ? 3 : 9,
                fill: light ? "white" : "var(--ink)",
            }),
        );
    }
    for (const move of playable ? p.legal : []) {
        if (move.cell < 0) continue;
        const at = centre(game, p, move.cell);
        const target = { class: "target", "data-move": move.name };
        const column = game.look === "drop";
        if (game.look === "reversi") {
            board.append(svg("circle", { cx: at.x, cy: at.y, r: 9, fill: "#0004" }));
        }
        board.append(
            game.look === "hex" ? svg("polygon", { points: hexagon(at), ...target }) : svg("rect", {
                x: at.x - 50,
                y: column ? -50 : at.y - 50,
                width: 100,
                height: column ? 100 * p.rows : 100,
                rx: 12,
                ...target,
            }),
            drawStone(game, at, p.mover, { class: "ghost" }),
        );
    }
    board.append(svg("g", { id: "marks" }));
    return board;
}

// ==== What the search thinks ====================================================================

/** @type {Measure[]} */
const MEASURES = ["prior", "visits", "value", "policy"];

/** A move has no value until it is visited or proven.
 * @param {Opinion} opinion @param {Weighed} move @param {Measure} measure */
function reading(opinion, move, measure) {
    if (measure === "visits") {
        return {
            text: String(move.visits),
            share: move.visits / Math.max(1, opinion.rollouts - 1),
        };
    }
    if (measure === "value" && !move.visits && !move.proof) return { text: "", share: 0 };
    return {
        text: measure === "value" ? move.value.toFixed(2) : percent(move[measure]),
        share: move[measure],
    };
}

/** On a large board, moves that come to nothing are left bare.
 * @param {Opinion} opinion @param {Measure} kind @param {Map<string, string>} exact @returns {Mark[]} */
function marksOf(opinion, kind, exact) {
    return opinion.moves.map((move) => {
        const { text, share } = reading(opinion, move, kind);
        const bare = opinion.moves.length > 12 && (text === "0" || text === "0%");
        return {
            cell: move.cell,
            kind,
            text: bare ? "" : text,
            share: kind === "value" ? share : Math.sqrt(share),
            chosen: Boolean(move.chosen),
            exact: exact.get(move.name) || move.proof,
        };
    });
}

/** Few moves keep their order, so that a slider is seen to move the bars; of many, the best ten.
 * @param {Opinion} opinion @param {Map<string, string>} exact */
function drawMoves(opinion, exact) {
    const moves = [...opinion.moves];
    if (moves.length > 10) {
        moves.sort((a, b) => b.chosen - a.chosen || b.visits - a.visits || b.prior - a.prior);
    }
    return moves.slice(0, 10).map((move) => {
        const result = exact.get(move.name) || move.proof;
        const bars = MEASURES.map((measure) => {
            const { text, share } = reading(opinion, move, measure);
            return html(
                "td",
                { title: text && move[measure] },
                html(
                    "div",
                    { class: `bar ${measure}` },
                    html("i", { style: `width: ${100 * share}%` }),
                    text || "–",
                ),
            );
        });
        return html(
            "tr",
            { class: move.chosen ? "chosen" : "" },
            html("td", {}, move.name),
            ...bars,
            html("td", {}, html("b", { class: result }, result)),
        );
    });
}

// ==== One rollout ===============================================================================

/** A node shows its move, its visits and in colour its value for the player at the root. Leaves
 * get a column each, and a parent stands above the middle of its children.
 * @param {Rollout} rollout @param {number} shape the width of its room over the height */
function drawTree({ tree, choices }, shape) {
    const path = new Set([0, ...choices.map((choice) => choice.node)]);
    /** @type {(node: TreeNode) => number} */
    const leaves = (node) => node.children.reduce((sum, child) => sum + leaves(child), 0) || 1;
    /** @type {(node: TreeNode) => number} */
    const levels = (node) => 1 + Math.max(0, ...node.children.map(levels));
    // A growing tree shrinks to fit while it can still be read, and then it scrolls.
    const height = Math.max(270, 42 * levels(tree), Math.min(420, (34 * leaves(tree)) / shape));
    const width = Math.max(shape * height, 34 * leaves(tree));
    const across = Math.min(80, width / leaves(tree));
    const down = Math.min(68, height / levels(tree));
    const [edges, nodes] = [svg("g"), svg("g", { "font-size": 11 })];
    /** @type {(node: TreeNode, left: number, y: number) => number} */
    const place = (node, left, y) => {
        const x = left + (across * leaves(node)) / 2;
        for (const child of node.children) {
            const to = place(child, left, y + down);
            edges.append(svg("path", {
                d: `M${x} ${y + 14}C${x} ${y + down / 2} ${to} ${y + down / 2 - 6} ${to} ${
                    y + down - 15
                }`,
                fill: "none",
                stroke: path.has(child.node) ? "#f0a202" : "#b4bbc8",
                "stroke-width": (path.has(child.node) ? 2.5 : 1) + (4 * child.visits) / tree.visits,
            }));
            left += across * leaves(child);
        }
        nodes.append(
            svg("rect", {
                x: x - 15.5,
                y: y - 17,
                width: 31,
                height: 34,
                rx: 6,
                fill: `hsl(${130 * node.value} 65% 84%)`,
                stroke: path.has(node.node) ? "#f0a202" : node.proven ? "var(--ink)" : "none",
                "stroke-width": path.has(node.node) ? 3 : 1,
                "data-node": node.node,
            }),
            svg("text", { x, y: y - 7, "font-weight": 700, "font-size": 12 }, node.name || "now"),
            svg("text", { x, y: y + 8 }, `×${node.visits}`),
        );
        return x;
    };
    place(tree, (width - across * leaves(tree)) / 2, 20);
    return svg(
        "svg",
        {
            viewBox: `0 0 ${width} ${height}`,
            style: `width: ${(100 * width) / height / shape}%`,
            role: "img",
            "aria-label": "The search tree",
        },
        edges,
        nodes,
    );
}

/** @param {Game} game @param {Choice} choice @param {number} depth */
function drawChoice(game, choice, depth) {
    /** @param {Option} option */
    const score = (option) => (option.proof === "loss" ? -1 : option.q + option.u);
    const best = [...choice.options].sort((a, b) => b.chosen - a.chosen || score(b) - score(a))
        .slice(0, 4);
    const heads = [["move"], ["p"], ["n"], ["q", "value"], ["u", "prior"], ["q + u"]];
    return html(
        "table",
        {},
        html(
            "caption",
            {},
            `${depth + 1}. `,
            chip(game, choice.mover),
            `${game.sides[choice.mover]} chooses, with N = ${choice.visits}`,
        ),
        html("tr", {}, ...heads.map(([head, kind]) => html("th", { class: kind || "" }, head))),
        ...best.map((o) =>
            html(
                "tr",
                { class: o.chosen ? "chosen" : "" },
                ...[
                    o.name,
                    o.p.toFixed(2),
                    String(o.n),
                    o.q.toFixed(3),
                    o.u.toFixed(3),
                    score(o) < 0 ? "loses" : score(o).toFixed(3),
                ]
                    .map((text) => html("td", {}, text)),
            )
        ),
    );
}

// ==== Learning ==================================================================================

/** The last run is the current one.
 * @param {string} title @param {Figure} figure @param {string} kind @param {Report[][]} runs
 * @param {number} seconds */
function drawCurve(title, figure, kind, runs, seconds) {
    const lines = runs.map((run) =>
        run.filter((report) => figure in report).map((
            report,
        ) => [report.seconds, Number(report[figure])])
    );
    const points = lines.flat();
    const right = Math.max(seconds, ...points.map(([t]) => Math.floor(t)));
    const values = points.length ? points.map(([, value]) => value) : [0, 1];
    const least = Math.min(...values, figure.endsWith("loss") ? Infinity : 0);
    const span = Math.max(Math.max(...values) - least, figure.endsWith("loss") ? 0.1 : 1);
    const power = 10 ** Math.floor(Math.log10(span / 4));
    const tick = power * Number([1, 2, 5, 10].find((n) => n * power >= span / 4));
    const [low, high] = [Math.floor(least / tick), Math.ceil((least + span) / tick)];
    /** @param {number} value */
    const y = (value) => 128 - (120 * (value / tick - low)) / (high - low);
    const chart = svg("svg", {
        viewBox: "0 0 280 150",
        "font-size": 12,
        role: "img",
        "aria-label": title,
    });
    for (let n = low; n <= high; n++) {
        chart.append(
            svg("path", { d: `M38 ${y(n * tick)}H276`, stroke: "var(--line)" }),
            svg(
                "text",
                { x: 33, y: y(n * tick), class: "label", style: "text-anchor: end" },
                String(Number((n * tick).toFixed(3))),
            ),
        );
    }
    chart.append(
        svg("text", { x: 40, y: 141, class: "label" }, "0"),
        svg("text", { x: 276, y: 141, class: "label", style: "text-anchor: end" }, `${right} s`),
    );
    lines.forEach((line, i) =>
        chart.append(svg("polyline", {
            points: line.map(([t, value]) => `${38 + 238 * Math.min(1, t / right)},${y(value)}`)
                .join(" "),
            fill: "none",
            "stroke-linejoin": "round",
            stroke: i === lines.length - 1 ? "var(--tint)" : "#b4bbc8",
            "stroke-width": i === lines.length - 1 ? 2.5 : 1.5,
        }))
    );
    const [, newest] = (lines[lines.length - 1] || []).slice(-1)[0] || [];
    const text = newest === undefined ? "" : newest.toFixed(figure === "elo" ? 0 : 2);
    return html(
        "figure",
        { class: kind, id: figure },
        html("figcaption", {}, title, html("b", {}, text)),
        chart,
    );
}
