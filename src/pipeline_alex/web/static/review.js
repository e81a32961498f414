import { ask, byId, element, percent } from "./base.js";

const PICTURE_KEYS = "abcdefghijkl";
const MOST_UNDONE = 200;
const kept = JSON.parse(sessionStorage.getItem("review") ?? '{"skipped": [], "steps": []}');
let question = null;
let takenOut = new Set();
let busy = false;
let ahead = []; // holds the next pictures in the browser's memory

const post = (route, body) =>
  ask(route, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

/** One thing at a time, so that a key never answers a question that has not been seen. */
async function act(work) {
  if (busy) return;
  busy = true;
  document.body.ariaBusy = "true";
  const complain = (error) => (byId("problem").textContent = sentence(error.message));
  byId("problem").textContent = "";
  const first = await work().catch((error) => void complain(error));
  kept.steps = kept.steps.slice(-MOST_UNDONE);
  sessionStorage.setItem("review", JSON.stringify(kept));
  await post("questions", { skipped: kept.skipped, first }).then(show).catch(complain);
  busy = false;
  document.body.ariaBusy = "false";
}

const sentence = (text) => text[0].toUpperCase() + text.slice(1);

function answer(choice) {
  if (!question) return;
  const { key } = question;
  act(async () => {
    const { rows } = await post("answers", { key, taken_out: [...takenOut], ...choice });
    kept.steps.push({ key, rows });
  });
}

function skip() {
  if (!question) return;
  act(async () => {
    kept.skipped.push(question.key);
    kept.steps.push({ key: question.key });
  });
}

function undo() {
  const step = kept.steps.at(-1);
  if (!step) return;
  act(async () => {
    if (step.rows) await post("undo", { rows: step.rows });
    kept.steps.pop();
    kept.skipped = kept.skipped.filter((key) => key !== step.key);
    return step.key;
  });
}

function show({ total, open, questions }) {
  Object.assign(byId("progress"), { max: total || 1, value: total - open });
  byId("count").textContent = `${(total - open).toLocaleString()} of ${total.toLocaleString()}`;
  byId("undo").disabled = !kept.steps.length;
  byId("skip").disabled = !questions.length;
  ahead = questions.flatMap((next) => next.pictures.map(({ source }) => element("img", { src: source })));
  if (question && question.key === questions[0]?.key) return;
  question = questions[0] ?? null;
  takenOut = new Set();
  byId("typed").value = "";
  document.activeElement.blur();
  byId("other").hidden = !question?.typed;
  if (question) showQuestion();
  else showEnd(open);
}

function showQuestion() {
  const { text, pictures, options, confidence } = question;
  byId("question").textContent = text;
  byId("hint").textContent = [
    confidence === null ? "" : `The probability of answer 1 is ${percent(confidence)}.`,
    pictures.some(({ removable }) => removable) ? "Choose a photo to take it out." : "",
  ].join(" ");
  byId("pictures").replaceChildren(...pictures.map(tile));
  byId("options").replaceChildren(
    ...options.map((name, option) =>
      element(
        "button",
        { className: option ? "" : "main", onclick: () => answer({ option }) },
        `${name} `,
        element("kbd", {}, `${option + 1}`),
      ),
    ),
  );
  arrange();
}

function tile({ source, path, caption, removable }, number) {
  const key = removable && number < PICTURE_KEYS.length ? PICTURE_KEYS[number].toUpperCase() : "";
  const made = element(
    removable ? "button" : "figure",
    { className: `picture card${caption ? " named" : ""}`, title: path },
    element("img", { src: source, alt: path, onload: arrange }),
    element("span", { className: "quiet" }, key && element("kbd", {}, key), ` ${caption || path.split("/").at(-1)}`),
  );
  if (removable) {
    made.ariaPressed = "false";
    made.onclick = () => {
      if (!takenOut.delete(number)) takenOut.add(number);
      made.ariaPressed = `${takenOut.has(number)}`;
      if (!made.matches(":focus-visible")) made.blur(); // so that Enter still accepts
    };
  }
  return made;
}

function showEnd(open) {
  byId("question").textContent = open ? "Only skipped questions are left." : "Nothing is left to ask.";
  byId("hint").textContent =
    "Every answer is saved. Run snakemake --cores 8 to learn from them, and there may be new questions.";
  byId("pictures").replaceChildren();
  const again = () => act(async () => void (kept.skipped = []));
  byId("options").replaceChildren(
    element("button", { onclick: again }, open ? "Ask the skipped ones" : "Look for new questions"),
  );
}

/** As many columns as make the pictures largest. */
function arrange() {
  const area = byId("pictures");
  const first = area.querySelector("img");
  const count = area.children.length;
  const aspect = first?.naturalWidth ? first.naturalWidth / first.naturalHeight : 0.75;
  const width = (columns) =>
    Math.min(area.clientWidth / columns - 20, (area.clientHeight / Math.ceil(count / columns) - 45) * aspect);
  let best = 1;
  for (let columns = 2; columns <= count; columns++) if (width(columns) > width(best)) best = columns;
  area.style.setProperty("--columns", best);
}

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.target === byId("typed")) return void (key === "escape" && event.target.blur());
  if (event.repeat || event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  if (key === "enter" && event.target.closest("button")) return;
  const options = byId("options").children;
  const target = {
    enter: options[0],
    y: options.length === 2 && options[0],
    n: options.length === 2 && options[1],
    s: byId("skip"),
    u: byId("undo"),
    z: byId("undo"),
  }[key];
  const pressed = target ?? options[Number(key) - 1] ?? (key.length === 1 && byId("pictures").children[PICTURE_KEYS.indexOf(key)]);
  if (key === "t") byId("typed").focus();
  else if (pressed) pressed.click();
  else return;
  event.preventDefault();
});
addEventListener("resize", arrange);
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) act(async () => question?.key); // another tab may have answered
});
byId("skip").onclick = skip;
byId("undo").onclick = undo;
byId("other").onsubmit = (event) => {
  event.preventDefault();
  answer({ typed: byId("typed").value });
};
byId("typed").onfocus = async () => {
  const names = await ask("names").catch(() => []);
  byId("names").replaceChildren(...names.map((value) => element("option", { value })));
};
act(async () => {});
