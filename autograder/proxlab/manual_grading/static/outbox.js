// Changes wait in the browser's storage until the server has them, so a reload or a dropped connection loses none.

const RETRY_DELAY_MS = 1000, REQUEST_TIMEOUT_MS = 15000;

export class RefusedError extends Error {}

sessionStorage.clientId ??= Math.random().toString(36).slice(2);

const addSender = (request) => ({ marker: localStorage.marker, seat: sessionStorage.clientId, ...request });

export async function sendRequest(request, options = {}) {
  const headers = { "Content-Type": "application/json" }, signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const response = await fetch("/api", { method: "POST", headers, body: JSON.stringify(addSender(request)), signal, ...options })
    .catch(() => { throw new Error("The server cannot be reached."); });
  if (response.ok) return response.json();
  throw new ([400, 409].includes(response.status) ? RefusedError : Error)(await response.text());
}

export class Outbox {
  // `listener` has onSaved(request, response), onRefused(request, reason), onRetry(message) and onSentByOtherTab().
  constructor(storageKey, listener) {
    Object.assign(this, { storageKey, listener, pendingFlush: null, rejectDelivery: null });
  }

  get requests() {
    return JSON.parse(localStorage.getItem(this.storageKey) ?? "[]");
  }

  set requests(requests) {
    localStorage.setItem(this.storageKey, JSON.stringify(requests));
  }

  // The first request may have arrived already, so only a later one can be coalesced with `request`.
  add(request) {
    const requests = this.requests, last = requests.at(-1);
    if (requests.length > 1 && request.do === "save" && last.id === request.id && last.after.final === request.after.final) {
      last.after = request.after;
    } else {
      requests.push({ ...addSender(request), number: Math.random() });
    }
    this.requests = requests;
    this.flush();
  }

  // Resolves when the outbox is empty, however long that takes.
  flush() {
    this.pendingFlush ??= this.#sendAll().finally(() => { this.pendingFlush = null; });
    return this.pendingFlush;
  }

  // Like `flush`, but rejects as soon as a request has to be retried.
  waitForDelivery() {
    return new Promise((resolve, reject) => {
      this.rejectDelivery = reject;
      this.flush().then(resolve);
    });
  }

  async #sendAll() {
    for (let request; (request = this.requests[0]); ) {
      try {
        const response = await sendRequest(request);
        this.requests = this.requests.filter((other) => other.number !== request.number);
        this.listener.onSaved(request, response);
      } catch (error) {
        if (error instanceof RefusedError) {
          const isDependent = (other) => other.number === request.number || (request.id && other.id === request.id);
          const last = this.requests.findLast(isDependent) ?? request;
          this.requests = this.requests.filter((other) => !isDependent(other));
          this.listener.onRefused(last, error.message);
        } else {
          const retryError = new Error(`Not saved yet. ${error.message} Trying again.`);
          this.listener.onRetry(retryError.message);
          this.rejectDelivery?.(retryError);
          await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
          if (!this.requests.length) this.listener.onSentByOtherTab();
        }
      }
    }
  }
}
