// Calls the broker's admin API, with the token if the reader has given one.

const requestTimeout = 8000; // ms; longer than the broker's timeout for its control plane
const tokenKey = `ebb-token ${location.pathname}`; // a proxy may serve several clusters

// APIError is an error response of the broker, as opposed to a network failure or a proxy's error.
export class APIError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// A browser that blocks storage throws at any use of it. The token then lasts until a reload.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

// tokenInAddress reads http://anyone:TOKEN@host/, where the browser lets a page see that.
function tokenInAddress() {
  const { password } = new URL(document.URL);
  try {
    return decodeURIComponent(password);
  } catch {
    return password; // it has a bare %
  }
}

let token = tokenInAddress() || withStorage((storage) => storage.getItem(tokenKey)) || "";

export function hasToken() {
  return token !== "";
}

export function setToken(text) {
  token = text;
  withStorage((storage) => storage.removeItem(tokenKey));
}

// keepToken stores a token that the broker has accepted, for a reload of this tab.
export function keepToken() {
  if (token) withStorage((storage) => storage.setItem(tokenKey, token));
}

// tokenWasAccepted reports whether the broker has accepted the present token in this tab.
export function tokenWasAccepted() {
  return hasToken() && withStorage((storage) => storage.getItem(tokenKey)) === token;
}

// fetchJSON keeps a proxy's path, and drops a password from the page's address, which fetch would refuse.
export async function fetchJSON(path, query = {}, timeout = requestTimeout) {
  if (!/^[!-~]*$/.test(token)) throw new APIError(401, "a token is printable ASCII"); // and a header can hold no other
  const url = new URL(path, location.origin + location.pathname);
  url.search = new URLSearchParams(query);
  const headers = { "X-Requested-With": "ebb-status-page", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(timeout) });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => null);
  if (typeof body?.error === "string") throw new APIError(response.status, body.error);
  throw new Error(`HTTP ${response.status}`);
}

// orMissing gives null in place of a 404.
export function orMissing(request) {
  return request.catch((error) => (error.status === 404 ? null : Promise.reject(error)));
}

export function describeFailure(error) {
  return error instanceof APIError ? `The broker says: ${error.message}` : "The broker is unreachable";
}
