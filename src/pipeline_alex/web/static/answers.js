// The server's replies in words: a verdict, its mood, a remark, and a card for each candidate.

import { element, percent } from "./base.js";

const COLUMNS_UNFOLDED = 3; // at most, for a product with no name

export const sentence = (text) => text.replace(/^./, (first) => first.toUpperCase());

export function failure({ message }) {
  return { mood: "bad", verdict: "No answer", remark: sentence(message) };
}

/** `leading` lists the columns that may hold a product's name, price and colour. */
export function products(reply, leading) {
  const found = reply.results.map((result) => product(result, leading));
  return { ...decisionInWords(reply, found[0]), cards: found.map(productCard) };
}

export function classes(best) {
  const all = best.tags ?? [best, ...best.runners_up];
  const cards = all.map((one) => card(one.label, one.confidence));
  if (best.tags) return { verdict: `${all.length || "No"} ${all.length === 1 ? "tag" : "tags"}`, cards };
  const remark = `The likeliest class, with a probability of ${percent(best.confidence)}.`;
  return { verdict: best.label, remark, cards };
}

function decisionInWords({ decision, probability_new: probabilityNew }, { name, probability }) {
  if (probability === null) {
    return {
      verdict: "The nearest products",
      remark: "The model has no probabilities to give, so compare the pictures.",
    };
  }
  if (decision === "known") {
    return {
      mood: "good",
      verdict: name,
      remark: `A likely match: the probability that it is this product is ${percent(probability)}.`,
    };
  }
  if (decision === "new") {
    return {
      verdict: "Probably not in the catalogue",
      remark:
        `The probability that it is none of the catalogue's products is ${percent(probabilityNew)}. ` +
        "These come closest.",
    };
  }
  return {
    mood: "doubt",
    verdict: `Perhaps ${name}`,
    remark:
      `Unsure, so compare the pictures. Its probability is ${percent(probability)}. The model is ` +
      "unsure when that is too low, and also when the photo or the product is unlike any that it " +
      "was calibrated on.",
  };
}

function product({ label, probability, picture, columns, colours }, leading) {
  const others = new Map(Object.entries(columns).filter(([, value]) => value));
  const take = (candidates) => {
    const column = candidates.find((candidate) => others.has(candidate));
    const value = others.get(column);
    others.delete(column);
    return value;
  };
  const [name, price, colour] = [leading.name, leading.price, leading.colour].map(take);
  return { label, probability, picture, name: name ?? label, price, colour, colours, others };
}

function productCard({ label, probability, picture, name, price, colour, colours, others }) {
  const facts = [price && `Price ${price}`, colour].filter(Boolean);
  const lines = [];
  if (facts.length) lines.push(element("p", { className: "facts" }, facts.join(" · ")));
  if (name !== label) lines.push(element("p", { className: "quiet" }, label));
  if (colours.length > 1) lines.push(element("div", { className: "colours" }, ...colours.map(colourFigure)));
  if (others.size) {
    const cells = [...others].flatMap(([column, value]) => [element("dt", {}, column), element("dd", {}, value)]);
    const open = name === label && others.size <= COLUMNS_UNFOLDED;
    lines.push(
      element("details", { className: "quiet", open }, element("summary", {}, "Details"), element("dl", {}, ...cells)),
    );
  }
  const made = card(name, probability, lines);
  made.prepend(element("img", { src: picture, alt: "" }));
  return made;
}

function colourFigure({ name, picture }) {
  const image = element("img", { src: picture, alt: "", loading: "lazy" });
  return element("figure", {}, image, element("figcaption", { className: "quiet" }, name));
}

function card(name, probability, lines = []) {
  const heading = element("p", { className: "heading" }, element("strong", {}, name));
  const text = element("div", {}, heading, ...lines);
  if (probability !== null) {
    heading.append(element("span", {}, percent(probability)));
    heading.after(element("progress", { value: probability, ariaHidden: "true" }));
  }
  return element("li", { className: "card" }, text);
}
