import { ask, byId, element, percent } from "./base.js";

const PICTURE_KEYS = "abcdefghijkl";
const MOST_UNDONE = 200;
const GLANCE = 300; // milliseconds. Nobody has seen a question that is answered sooner.
const CONFLICT = 409;
const kept = JSON.parse(sessionStorage.getItem("review") ?? '{"skipped": [], "steps": []}');
let question = null;
let takenOut = new Set();
let busy = false;
let clickedOn = null; // the question that the first click of a double click was about
let undone = null; // the last answer that was taken back, whose colours are typed in again
let ahead = []; // holds the next pictures in the browser's memory

const post = (route, body) =>
  ask(route, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
const colourFields = () => [...byId("pictures").querySelectorAll("input")];
const sentence = (text) => text[0].toUpperCase() + text.slice(1);
const complain = (error) => void (byId("problem").textContent = sentence(error.message));

/** One thing at a time, and none until a new question can be seen. `work` may say which is next. */
async function act(work) {
  if (busy) return;
  busy = true;
  document.body.ariaBusy = "true";
  byId("problem").textContent = "";
  const first = await work().catch((error) => (complain(error), question?.key));
  kept.steps = kept.steps.slice(-MOST_UNDONE);
  sessionStorage.setItem("review", JSON.stringify(kept));
  await post("questions", { skipped: kept.skipped, first }).then(show).catch(complain);
  busy = false;
  document.body.ariaBusy = "false";
}

function answer(choice) {
  if (!question) return;
  const colours = Object.fromEntries(colourFields().map(({ value }, number) => [number, value]));
  act(async () => {
    const stored = await post("answers", { key: question.key, taken_out: [...takenOut], colours, ...choice });
    kept.steps.push({ answer: stored.answer, colours });
  });
}

function skip() {
  if (!question) return;
  act(async () => {
    kept.skipped.push(question.key);
    kept.steps.push({ skipped: question.key });
  });
}

function undo() {
  const step = kept.steps.at(-1);
  if (!step) return;
  act(async () => {
    const { key } = step.answer
      ? await post("undo", { answer: step.answer }).catch((error) => {
          if (error.cause === CONFLICT) kept.steps.pop();
          throw error;
        })
      : { key: step.skipped };
    kept.steps.pop();
    undone = { key, colours: step.colours };
    kept.skipped = kept.skipped.filter((skipped) => skipped !== key);
    return key;
  });
}

async function show({ total, open, questions, summary, colours }) {
  Object.assign(byId("progress"), { max: total || 1, value: total - open });
  byId("count").textContent = `${(total - open).toLocaleString()} of ${total.toLocaleString()}`;
  byId("undo").disabled = !kept.steps.length;
  byId("skip").disabled = !questions.length;
  byId("colours").replaceChildren(...colours.map((value) => element("option", { value })));
  ahead = questions.flatMap((next) => next.pictures.map(({ source }) => element("img", { src: source })));
  if (question && question.key === questions[0]?.key) return;
  question = questions[0] ?? null;
  takenOut = new Set();
  for (const form of document.forms) form.reset();
  document.activeElement.blur();
  document.body.className = !question ? "ended" : question.products.length ? "filing" : "";
  byId("spot-check").hidden = !question?.is_spot_check;
  byId("other").hidden = !question?.typed;
  byId("choice").hidden = !question?.products.length;
  setStarting(false);
  if (question) showQuestion();
  else showEnd(open, summary);
  scrollTo(0, 0);
  await Promise.allSettled([...document.querySelectorAll("main img")].map((image) => image.decode()));
  await new Promise((resolve) => setTimeout(resolve, GLANCE));
}

function showQuestion() {
  const { text, note, pictures, products, options, confidence, has_default: hasDefault } = question;
  byId("question").textContent = text;
  byId("hint").textContent = [
    question.is_spot_check ? `${pictures.length > 1 ? "The first" : "This"} photo was drawn at random, to measure the model.` : "",
    note,
    confidence === null ? "" : `The probability of answer 1 is ${percent(confidence)}.`,
    pictures.some(({ removable }) => removable) ? "Choose a photo to take it out." : "",
  ].join(" ");
  byId("pictures").replaceChildren(...pictures.map(tile));
  if (undone?.key === question.key) colourFields().forEach((field, number) => (field.value = undone.colours?.[number] ?? ""));
  showProducts(products, "The likeliest products. Choose one:");
  byId("options").replaceChildren(
    ...options.map((name, option) =>
      element(
        "button",
        { className: hasDefault && !option ? "main" : "", onclick: () => answer({ option }) },
        `${name} `,
        element("kbd", {}, products.length ? "X" : `${option + 1}`),
      ),
    ),
  );
  arrange();
}

function tile({ source, path, caption, removable }, number) {
  const key = removable && number < PICTURE_KEYS.length ? PICTURE_KEYS[number].toUpperCase() : "";
  const name = caption || path.split("/").at(-1);
  const picture = element(
    removable ? "button" : "figure",
    { className: "picture card", title: path },
    element("img", { src: source, alt: path, onload: arrange }),
    element("span", { className: caption ? "quiet named" : "quiet" }, key && element("kbd", {}, key), ` ${name}`),
  );
  if (removable) {
    picture.ariaPressed = "false";
    picture.onclick = () => {
      if (!takenOut.delete(number)) takenOut.add(number);
      picture.ariaPressed = `${takenOut.has(number)}`;
      if (!picture.matches(":focus-visible")) picture.blur(); // so that Enter still accepts
    };
  }
  const colour = element("input", { placeholder: "Colour", ariaLabel: `The colour of ${name}`, maxLength: 200 });
  colour.setAttribute("list", "colours");
  return element("div", { className: "tile" }, picture, question.products.length ? colour : "");
}

function showProducts(products, heading) {
  const searched = byId("find").value;
  // What is on the screen may still be the result of an earlier search.
  const choose = (product) => byId("find").value === searched && answer({ product });
  byId("found").textContent = heading;
  byId("products").replaceChildren(
    ...products.map(({ label, name, source }, number) =>
      element(
        "button",
        { className: "picture card", title: `${name} ${label}`, onclick: () => choose(label) },
        source ? element("img", { src: source, alt: "" }) : element("span", { className: "quiet blank" }, "No photo yet"),
        element("span", { className: "quiet named" }, element("kbd", {}, `${number + 1}`), ` ${name || label}`),
        element("span", { className: "quiet" }, name ? label : ""),
      ),
    ),
  );
}

function showEnd(open, summary) {
  byId("question").textContent = open ? "Only skipped questions are left." : "Nothing is left to ask.";
  byId("hint").textContent = summary;
  byId("pictures").replaceChildren();
  byId("products").replaceChildren();
  const again = () => act(async () => void (kept.skipped = []));
  byId("options").replaceChildren(
    element("button", { onclick: again }, open ? "Ask the skipped ones" : "Look for new questions"),
  );
}

/** Shows the form for a new product, in place of the other answers. */
function setStarting(isStarting) {
  byId("starting").hidden = !isStarting;
  byId("options").hidden = isStarting;
  byId("finding").hidden = isStarting || !question?.products.length;
}

/** The server's suggestions for a field, or null if the field or the question has moved on. */
async function suggestions(field) {
  const [asked, text] = [question, field.value];
  const found = await ask(`names?${new URLSearchParams({ key: asked.key, text })}`).catch(complain);
  return (question === asked && field.value === text && found) || null;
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

/** What a key presses. Enter, Y and N answer only where the question says that they are safe. */
function buttonFor(key) {
  const options = byId("options").children;
  const isFiling = question?.products.length;
  const named = {
    enter: (!question || question.has_default) && options[0],
    y: question?.is_yes_or_no && options[0],
    n: question?.is_yes_or_no && options[1],
    p: isFiling && byId("start"),
    x: isFiling && options[0],
    s: byId("skip"),
    u: byId("undo"),
    z: byId("undo"),
  };
  const numbered = isFiling ? byId("products").children : options;
  const picture = key.length === 1 && byId("pictures").children[PICTURE_KEYS.indexOf(key)];
  return named[key] ?? numbered[Number(key) - 1] ?? picture?.firstChild;
}

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (key === "escape") setStarting(false);
  if (event.target.matches("input")) {
    if (key === "escape" || (key === "enter" && !event.target.form)) event.target.blur();
    return;
  }
  if (key === "enter" && event.target.closest("button")) return void (event.repeat && event.preventDefault());
  if (event.repeat || event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  const pressed = buttonFor(key);
  if (key === "t") byId(question?.products.length ? "find" : "typed").focus();
  else if (pressed) pressed.click();
  else return;
  event.preventDefault();
});
addEventListener(
  "click",
  (event) => {
    if (event.detail === 1) clickedOn = question;
    if (!busy && (event.detail < 2 || clickedOn === question)) return;
    event.stopPropagation();
    event.preventDefault();
  },
  { capture: true },
);
addEventListener("submit", (event) => event.preventDefault());
addEventListener("resize", arrange);
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) act(async () => question?.key); // another tab may have answered
});
byId("skip").onclick = skip;
byId("undo").onclick = undo;
byId("other").onsubmit = () => answer({ typed: byId("typed").value });
byId("typed").onfocus = byId("typed").oninput = async ({ target }) => {
  const found = await suggestions(target);
  if (found) byId("names").replaceChildren(...found.map(({ label }) => element("option", { value: label })));
};
byId("find").oninput = async ({ target }) => {
  if (!target.value.trim()) return showProducts(question.products, "The likeliest products. Choose one:");
  const found = await suggestions(target);
  if (found) showProducts(found, found.length ? "Found. Choose one:" : "No product has that name or SKU.");
};
byId("finding").onsubmit = () => byId("find").blur(); // so that a number chooses
byId("start").onclick = () => {
  setStarting(true);
  byId("name").value = byId("find").value;
  byId("name").focus();
};
byId("cancel").onclick = () => setStarting(false);
byId("starting").onsubmit = () => answer({ new_product: { name: byId("name").value, sku: byId("sku").value } });
act(async () => {});
