import { ask, byId, element, percent } from "./base.js";
import { BoxPicker } from "./box.js";

const COLUMNS_SHOWN = 3;
const NAMING = /^(product.?)?(name|title)$/i; // such a column comes first
const photo = byId("photo");
const picker = new BoxPicker(byId("frame"), byId("box"), look);
let file = null;
let latest = 0; // an answer that a later question has overtaken is dropped

async function describeServer() {
  const health = await ask("health");
  const { catalogue, model } = health;
  const count = (number, one, many) => `${number.toLocaleString()} ${number === 1 ? one : many}`;
  byId("about").textContent = catalogue
    ? `${count(catalogue.items, "product", "products")}, ${count(catalogue.images, "photo", "photos")} ·`
    : model.classes ? `${count(model.classes, "label", "labels")} ·` : "";
  return health;
}

async function use(chosen) {
  if (!chosen) return;
  file = chosen;
  picker.set(null);
  URL.revokeObjectURL(photo.src);
  photo.src = URL.createObjectURL(chosen);
  // The server reads formats that a browser cannot show.
  const shown = await photo.decode().then(() => true, () => false);
  if (file !== chosen) return;
  byId("frame").hidden = byId("hint").hidden = !shown;
  byId("invitation").hidden = shown;
  byId("invitation").textContent = `${chosen.name} has no preview.`;
  look();
}

async function look() {
  const turn = ++latest;
  const body = new FormData();
  body.append("image", file);
  if (picker.box) {
    const sides = [photo.naturalWidth, photo.naturalHeight];
    body.append("box", picker.box.map((share, n) => share * sides[n % 2]).join(","));
  }
  byId("whole").hidden = !picker.box;
  byId("answer").ariaBusy = "true";
  byId("verdict").className = "";
  byId("verdict").textContent = "Looking…";
  let answer;
  try {
    const { catalogue, model } = await describeServer();
    const [route, describe] = model.classes && !catalogue ? ["predict", classes] : ["search", products];
    answer = describe(await ask(route, { method: "POST", body }));
  } catch (error) {
    answer = failure(error);
  }
  if (turn === latest) show(answer);
}

function show([mood, verdict, remark, cards]) {
  Object.assign(byId("verdict"), { className: mood, textContent: verdict });
  byId("remark").textContent = remark;
  byId("results").replaceChildren(...cards);
  byId("answer").ariaBusy = "false";
}

function failure({ message }) {
  return ["bad", "No answer", message.replace(/^./, (first) => first.toUpperCase()), []];
}

function products({ decision, results }) {
  const { label } = results[0];
  const words = {
    known: ["good", label, "It is in the catalogue."],
    unsure: ["doubt", `Perhaps ${label}`, "Compare the pictures before you file it."],
    new: ["", "Not in the catalogue", "These come closest."],
  };
  const cards = results.map((one) => card(one.label, one.probability, one.picture, one.columns));
  return [...(words[decision] ?? ["", "The nearest products", ""]), cards];
}

function classes(best) {
  const all = best.tags ?? [best, ...best.runners_up];
  const verdict = best.tags ? `${all.length || "No"} ${all.length === 1 ? "tag" : "tags"}` : best.label;
  return ["", verdict, "", all.map((one) => card(one.label, one.confidence))];
}

function card(label, probability, picture, columns = {}) {
  const known = probability !== null;
  const cells = Object.entries(columns).filter(([, value]) => value);
  cells.sort(([a], [b]) => NAMING.test(b) - NAMING.test(a));
  const list = (some) =>
    element("dl", { className: "quiet" },
      ...some.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  const text = element("div", {},
    element("p", {}, element("strong", {}, label), element("span", {}, known ? percent(probability) : "")),
    element("progress", { value: probability, ariaHidden: "true", hidden: !known }),
    list(cells.slice(0, COLUMNS_SHOWN)));
  if (cells.length > COLUMNS_SHOWN) {
    const more = element("summary", { className: "quiet" }, `${cells.length - COLUMNS_SHOWN} more`);
    text.append(element("details", {}, more, list(cells.slice(COLUMNS_SHOWN))));
  }
  const image = picture ? [element("img", { src: picture, alt: "" })] : [];
  return element("li", { className: "card" }, ...image, text);
}

for (const [button, input] of [["choose", "file"], ["take", "camera"]]) {
  byId(button).onclick = () => byId(input).click();
  byId(input).onchange = ({ target }) => {
    use(target.files[0]);
    target.value = ""; // or the same file could not be chosen again
  };
}
byId("whole").onclick = () => {
  picker.set(null);
  byId("frame").focus();
  look();
};
document.onpaste = (event) => use(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") use(event.dataTransfer.files[0]);
};
describeServer().catch((error) => show(failure(error)));
