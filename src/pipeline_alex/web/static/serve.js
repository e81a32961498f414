import { classes, failure, products, sentence } from "./answers.js";
import { ask, byId } from "./base.js";
import { BoxPicker } from "./box.js";

const picker = new BoxPicker(byId("frame"), byId("box"), look);
let file = null;
let sides = null; // the upright photo's width and height, in which the server measures a box
let latest = 0; // an answer that a later question has overtaken is dropped

async function describeServer() {
  const health = await ask("health");
  const { catalogue, model, problems, release } = health;
  const count = (number, one, many) => `${number.toLocaleString()} ${number === 1 ? one : many}`;
  byId("about").textContent = catalogue
    ? `${count(catalogue.items, "product", "products")}, ${count(catalogue.images, "photo", "photos")} ·`
    : model.classes ? `${count(model.classes, "label", "labels")} ·` : "";
  byId("release").textContent = `release ${release} ·`;
  byId("stale").hidden = health.status !== "stale";
  byId("problems").textContent = problems.map(sentence).join("\n");
  return health;
}

function upload() {
  const body = new FormData();
  body.append("image", file);
  if (picker.box) body.append("box", picker.box.map((share, n) => share * sides[n % 2]).join(","));
  return { method: "POST", body };
}

async function use(chosen) {
  if (!chosen) return;
  file = chosen;
  picker.set(null);
  showPhoto(null, `Opening ${chosen.name}…`);
  const previewing = ask("page/preview", upload()).catch(() => null); // the answer gives the cause
  look();
  const preview = await previewing;
  if (file === chosen) showPhoto(preview, `${chosen.name} cannot be shown.`);
}

function showPhoto(preview, otherwise) {
  byId("frame").hidden = byId("tools").hidden = !preview;
  Object.assign(byId("invitation"), { hidden: Boolean(preview), textContent: otherwise });
  byId("photo").removeAttribute("src"); // or the last photo would show until this one is decoded
  if (!preview) return;
  sides = [preview.width, preview.height];
  byId("frame").style.setProperty("--ratio", preview.width / preview.height);
  byId("photo").src = preview.picture;
}

async function look() {
  const turn = ++latest;
  const request = upload();
  byId("part").textContent = picker.box ? "Use the whole photo" : "Select a part";
  show({ verdict: "Looking…", busy: true });
  const answer = await answerTo(request).catch(failure);
  if (turn === latest) show(answer);
}

async function answerTo(request) {
  const { catalogue, model } = await describeServer();
  if (model.classes && !catalogue) return classes(await ask("predict", request));
  return products(...(await Promise.all([ask("search", request), ask("page/columns")])));
}

function show({ verdict, mood = "", remark = "", cards = [], busy = false }) {
  Object.assign(byId("verdict"), { className: mood, textContent: verdict });
  byId("remark").textContent = remark;
  byId("results").replaceChildren(...cards);
  byId("answer").ariaBusy = String(busy);
}

for (const [button, input] of [["choose", "file"], ["take", "camera"]]) {
  byId(button).onclick = () => byId(input).click();
  byId(input).onchange = ({ target }) => {
    use(target.files[0]);
    target.value = ""; // or the same file could not be chosen again
  };
}
byId("part").onclick = () => {
  picker.toggle();
  byId("frame").focus({ preventScroll: true }); // for the arrow keys
};
document.onpaste = (event) => use(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") use(event.dataTransfer.files[0]);
};
describeServer().catch((error) => show(failure(error)));
