// What every page shares.

export const byId = (id) => document.getElementById(id);

/** Strings among the children become text, and never markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A route's JSON, or an Error with the server's own words. */
export async function ask(route, options = {}) {
  const response = await fetch(route, options).catch(() => {
    throw new Error("the server does not answer. Check that it is still running.");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.detail ?? fromProxy(response), { cause: response.status });
  return answer;
}

function fromProxy({ status }) {
  return status === 413
    ? "the photo is larger than the proxy allows. In nginx, raise client_max_body_size."
    : `the server or its proxy failed, with status ${status}.`;
}

/** Rounding must not claim certainty. */
export function percent(share) {
  return share > 0.99 ? ">99%" : share < 0.01 ? "<1%" : `${Math.round(share * 100)}%`;
}
