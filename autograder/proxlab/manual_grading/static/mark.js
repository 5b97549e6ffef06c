// The marking page. The URL's fragment names the question and the answer: #QUESTION_ID/GRADE_ID.

import { $, $$, parseNumber } from "./dom.js";
import { zoomFigures } from "./figures.js";
import { Outbox, sendRequest } from "./outbox.js";
import { openStudentSearch } from "./students.js";

const HEARTBEAT_INTERVAL_MS = 15000;
const FIELD_KEYS = ["c", "i", "j"]; // each moves the focus into a text field
const tabs = $$("nav a"), backStack = [], refusalsKey = `${$("header").dataset.outbox}/refused`;
let questionId, answer, maxScore, rubric = [], showsNames = false, rerunController = null;
let taskQueue = Promise.resolve(), failureCount = 0, bufferedKeyEvents = null;
let viewVersion = 0; // increases whenever another answer is shown
let itemlessDecision = null; // the answer's latest decision without items, to which deselecting the last item returns

const createRequest = (type, fields) => ({ do: type, question: questionId, names: showsNames, ...fields });
const formatFragment = (question, gradeId) => `#${encodeURIComponent(question)}${gradeId ? `/${gradeId}` : ""}`;

// Runs `task` after the earlier ones. If one of those fails, `onDiscard` runs instead.
function enqueueTask(task, onDiscard = () => {}) {
  const initialFailureCount = failureCount;
  taskQueue = taskQueue.then(() => (initialFailureCount === failureCount ? task() : onDiscard())).catch((error) => {
    failureCount += 1;
    showStatus(error.message, "fail");
  });
}

// Like `enqueueTask`, for a key or a click. It applies only to the answer that was on screen at that time.
function enqueueAction(action, onDiscard = () => {}) {
  const initialViewVersion = viewVersion;
  enqueueTask(() => {
    if ($("main").inert) return onDiscard();
    if (initialViewVersion === viewVersion) return action();
    showStatus("Keys pressed before this answer appeared were ignored.", "fail");
    return onDiscard();
  }, onDiscard);
}

// Rendering

function showStatus(text, className) {
  Object.assign($("#saved"), { textContent: text, className });
}

function renderDecision() {
  const decision = answer?.decision, canKeep = Boolean(answer?.keep_decision) && !decision.final;
  $("#score").textContent = !answer ? "" : `${decision.final ? answer.score ?? "…" : "Not marked"} / ${maxScore}`;
  $("#mark").disabled = $("[data-key=d]").disabled = !answer;
  $("[data-key=z]").disabled = !$("#answer img");
  $("[data-key=k]").disabled = !canKeep;
  $("#keep-score").textContent = canKeep ? answer.keep_score : "";
  $("[data-key=t]").hidden = !answer?.automatic_decision || decision.automatic || (canKeep && answer.keep_decision.automatic);
  $("#auto-score").textContent = answer?.automatic_decision?.adjustment;
  $$("#rubric .choose").forEach((button, index) => {
    button.ariaPressed = Boolean(decision?.chosen.includes(rubric[index].item.id));
  });
  if (document.activeElement !== $("#adjustment")) $("#adjustment").value = decision?.adjustment || "";
  if ($("#comment").value !== (decision?.comment ?? "")) $("#comment").value = decision?.comment ?? "";
}

function renderRubric() {
  $("#rubric").replaceChildren(...rubric.map(({ item, html }, index) => {
    const row = $("#item").content.cloneNode(true);
    $("kbd", row).textContent = index < 9 ? index + 1 : "·";
    $("b", row).textContent = item.points < 0 ? `−${-item.points}` : `+${item.points}`;
    $("span", row).innerHTML = html;
    $(".choose", row).onclick = () => enqueueAction(() => toggleItem(item.id));
    $(".edit", row).onclick = () => editItem(item);
    return row;
  }));
}

function applyResponse(response) {
  maxScore = response.max_score;
  if (JSON.stringify(rubric) !== JSON.stringify(response.rubric)) {
    rubric = response.rubric;
    renderRubric();
  }
  Object.assign($("#rubric-warning"), { textContent: response.rubric_warning, hidden: !response.rubric_warning });
  for (const tab of tabs) {
    const progress = response.progress?.[tab.dataset.question];
    if (!progress) continue;
    tab.hidden = !progress.total_count;
    tab.dataset.pendingCount = progress.total_count - progress.final_count;
    $("small", tab).textContent = `${progress.final_count}/${progress.total_count}`;
    if (tab.dataset.question === questionId) {
      $("#means").textContent = progress.means.map(([marker, count, mean]) => `${marker}: mean ${mean} of ${count} marked`).join(" · ");
    }
  }
  renderDecision();
}

async function openAnswer(question, selector, isBackNavigation = false) {
  const response = await sendRequest(createRequest("open", { question, ...selector }));
  $("#answer").focus(); // first, so that a half-typed adjustment is saved to the previous answer
  const isSameAnswer = question === questionId && answer?.id === response.answer?.id;
  if (answer && !isBackNavigation && !isSameAnswer) backStack.push([questionId, { id: answer.id }]);
  if (!isSameAnswer || answer?.key !== response.answer?.key) viewVersion += 1;
  [questionId, answer] = [question, response.answer];
  itemlessDecision = answer?.decision.chosen.length ? null : answer?.decision;
  history.replaceState(null, "", formatFragment(questionId, answer?.id));
  for (const part of $$("main [data-question]")) part.hidden = part.dataset.question !== questionId;
  for (const tab of tabs) tab.ariaCurrent = tab.dataset.question === questionId;
  const progress = response.progress[questionId];
  const notice = progress.final_count < progress.total_count ? "The other answers are open on other markers' pages."
    : progress.total_count ? "Every answer to this question is marked." : "No answer here needs a marker.";
  $("#answer").innerHTML = answer?.html
    ?? `<p class="box">${notice} <kbd>Enter</kbd> goes on, <kbd>L</kbd> lists the answers, and <kbd>/</kbd> finds a student.</p>`;
  $("#answer").scrollTop = 0;
  applyResponse(response);
}

async function openFragment(fragment = location.hash) {
  const [question, id] = fragment.slice(1).split("/").map(decodeURIComponent);
  await outbox.flush();
  await openAnswer((tabs.find((tab) => tab.dataset.question === question) ?? tabs[0]).dataset.question, { id });
}

async function refreshProgress() {
  const requestedQuestionId = questionId, response = await sendRequest(createRequest("progress"));
  if (requestedQuestionId === questionId) applyResponse(response);
}

// Aborts the previous request, so that slow reruns cannot occupy all of the browser's connections to the server.
async function toggleRerun() {
  const panel = $("#rerun");
  if (!panel) return;
  rerunController?.abort();
  panel.hidden = !panel.hidden;
  if (panel.hidden) return;
  const { signal } = rerunController = new AbortController();
  panel.textContent = "Running the notebook. You can continue marking.";
  panel.scrollIntoView({ block: "nearest" });
  try {
    const response = await fetch(`/rerun/${answer.id}/${encodeURIComponent(questionId)}`, { method: "POST", signal });
    panel[response.ok ? "innerHTML" : "textContent"] = await response.text();
  } catch {
    if (!signal.aborted) panel.textContent = "The code could not be run. The server cannot be reached.";
  }
}

// Saving

const outbox = new Outbox($("header").dataset.outbox, {
  onSaved(request, response) {
    if (outbox.requests.length) return;
    showStatus("Saved", "pass");
    if (request.do === "save" && request.id === answer?.id) Object.assign(answer, { decision: response.decision, score: response.score });
    if (request.question === questionId) applyResponse(response);
  },
  onRetry: (message) => showStatus(message, "fail"),
  onSentByOtherTab() {
    showStatus("", "");
    enqueueTask(openFragment);
  },
  onRefused(request, reason) {
    const lostComment = request.after?.comment ? `Your comment was: ${request.after.comment}` : "";
    addRefusal(`Not saved. ${reason} ${lostComment}`, formatFragment(request.question, request.id));
    showStatus("Not saved", "fail");
    if (request.id === answer?.id) openAnswer(questionId, { id: request.id });
  },
});

const loadRefusals = () => JSON.parse(localStorage.getItem(refusalsKey) ?? "[]");
const addRefusal = (text, href) => showRefusals([...loadRefusals(), { text, href }]);

// Refusals persist through a reload, and block the page until they are dismissed, since the marker may still be typing.
function showRefusals(refusals) {
  localStorage.setItem(refusalsKey, JSON.stringify(refusals));
  $("#problems div").replaceChildren(...refusals.map(({ text, href }) => {
    const line = document.createElement("p");
    line.append(text, " ", Object.assign(document.createElement("a"), { href, textContent: "Show that answer." }));
    return line;
  }));
  $("main").inert = refusals.length > 0;
  $("#problems").hidden = !refusals.length;
  $("#answer").focus();
}

function saveDecision(changes) {
  if (!answer) return;
  const before = answer.decision, after = answer.decision = { ...before, ...changes };
  if (changes.final) answer.score = null;
  if (!after.chosen.length) itemlessDecision = after;
  showStatus("Saving…", "quiet");
  outbox.add(createRequest("save", { id: answer.id, group: answer.grade_ids, key: answer.key, before, after }));
  renderDecision();
}

const saveMark = (chosen, adjustment) => saveDecision({ chosen, adjustment, final: true, automatic: false });

// Predicts the server's state, since the next change is sent relative to it.
function removeMark(isFinal = answer.is_final_without_mark) {
  const adjustment = answer.automatic_decision?.adjustment ?? 0;
  saveDecision({ chosen: [], adjustment, final: isFinal, automatic: isFinal });
}

function toggleItem(itemId) {
  if (!answer || !itemId) return;
  const { chosen, adjustment, comment } = answer.decision;
  const itemIds = chosen.includes(itemId) ? chosen.filter((otherId) => otherId !== itemId) : [...chosen, itemId];
  const isUndo = !itemIds.length && itemlessDecision?.adjustment === adjustment;
  if (isUndo && itemlessDecision.final) saveDecision({ ...itemlessDecision, comment });
  else if (itemIds.length || (adjustment && !isUndo)) saveMark(itemIds, adjustment);
  else if (answer.automatic_decision) removeMark(false); // accepting the checks' score takes a key of its own
  else removeMark();
}

function chooseAllItems() {
  const itemIds = rubric.filter(({ item }) => item.points > 0).map(({ item }) => item.id);
  if (itemIds.length) saveMark(itemIds, 0);
  else if (answer?.automatic_decision) saveMark([], maxScore); // an exercise without items: the adjustment is its score
  else showStatus("No item has points.", "fail");
}

function copyDecision(decision) {
  if (decision) saveDecision({ ...decision, comment: answer.decision.comment || decision.comment, final: true });
}

function editItem(before) {
  const dialog = $("#item-dialog"), form = $("form", dialog), question = questionId;
  [form.words.value, form.points.value] = [before?.words ?? "", before?.points ?? ""];
  $("[value=remove]", form).hidden = !before;
  form.onsubmit = ({ submitter }) => {
    const item = { words: form.words.value, points: parseNumber(form.points.value), id: before?.id ?? Math.random().toString(36).slice(2) };
    if (submitter.value === "cancel" || (submitter.value === "remove" && !confirm("Remove it from every answer?"))) return;
    outbox.add(createRequest("item", { question, before, after: submitter.value === "save" ? item : null }));
    enqueueTask(async () => {
      await outbox.waitForDelivery();
      await openAnswer(questionId, { id: answer?.id });
    });
  };
  dialog.showModal();
}

// Keyboard. A button does what its key does.

async function openNextAnswer() {
  await outbox.waitForDelivery();
  if ($("main").inert) throw new Error("Not saved");
  if (answer) return openAnswer(questionId, { after: answer.key });
  await refreshProgress();
  const index = tabs.findIndex((tab) => tab.dataset.question === questionId);
  const pendingTab = [...tabs.slice(index + 1), ...tabs.slice(0, index + 1)].find((tab) => tab.dataset.pendingCount > 0);
  if (pendingTab) await openAnswer(pendingTab.dataset.question, {});
  else showStatus("Everything is marked.", "pass");
}

const KEY_ACTIONS = {
  0: () => saveMark([], 0),
  a: chooseAllItems,
  k: () => !answer?.decision.final && copyDecision(answer?.keep_decision),
  t: () => copyDecision(answer?.automatic_decision),
  u: () => answer?.decision.final && removeMark(),
  i: () => editItem(null),
  j: () => $("#adjustment").select(),
  c: () => $("#comment").focus(),
  d() { toggleRerun(); }, // not awaited, so later keys do not wait for it
  w: () => $("#notebook")?.click(),
  z: () => zoomFigures(),
  Enter: openNextAnswer,
  ArrowRight: openNextAnswer,
  async ArrowLeft() {
    await outbox.waitForDelivery();
    if (backStack.length) await openAnswer(...backStack.pop(), true);
  },
  async l() {
    await outbox.waitForDelivery();
    $("#overview div").innerHTML = (await sendRequest(createRequest("overview"))).html;
    $("#overview").showModal();
  },
  async n() {
    $("[data-key=n]").ariaPressed = showsNames = !showsNames;
    await openFragment();
  },
};
for (let digit = 1; digit <= 9; digit++) KEY_ACTIONS[digit] = () => toggleItem(rubric[digit - 1]?.item.id);

document.onkeydown = (event) => {
  const { key, target } = event, action = KEY_ACTIONS[key] ?? KEY_ACTIONS[key.toLowerCase()];
  if ($("dialog[open]") || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if ($("main").inert) {
    if (key === "Escape") showRefusals([]);
  } else if (target.matches("input, textarea")) {
    if (key !== "Escape" && (key !== "Enter" || event.shiftKey)) return;
    event.preventDefault();
    if (target.reportValidity()) $("#answer").focus();
  } else if (bufferedKeyEvents) {
    event.preventDefault();
    bufferedKeyEvents.push(event);
  } else if (["/", "s"].includes(key.toLowerCase())) {
    event.preventDefault();
    openStudentSearch();
  } else if (action && !(key === "Enter" && target.matches("a, button, summary"))) {
    event.preventDefault();
    if (event.repeat) return;
    if (FIELD_KEYS.includes(key.toLowerCase())) {
      bufferedKeyEvents = [];
      enqueueAction(() => { action(); replayBufferedKeys(); }, discardBufferedKeys);
    } else {
      enqueueAction(action);
    }
  }
};

// Types into the focused field what was typed before it had the focus.
function replayBufferedKeys() {
  const events = bufferedKeyEvents;
  bufferedKeyEvents = null;
  for (const event of events) {
    const field = document.activeElement;
    if (event.key.length === 1 && field.matches("input, textarea")) document.execCommand("insertText", false, event.key);
    else field.dispatchEvent(new KeyboardEvent("keydown", event));
  }
}

// Blocks the page, or else the rest of the text would act as shortcuts.
function discardBufferedKeys() {
  const text = bufferedKeyEvents.map(({ key }) => (key.length === 1 ? key : key === "Enter" ? " " : "")).join("");
  bufferedKeyEvents = null;
  addRefusal(`Not saved. You typed before the answer had appeared: ${text}`, location.hash);
}

document.onclick = ({ target, detail }) => {
  const key = target.closest("[data-key]")?.dataset.key;
  if (detail && target.closest("aside button") && !$("dialog[open]")) $("#answer").focus({ preventScroll: true });
  if (target.closest("#overview a")) $("#overview").close();
  if (target.closest("#problems button")) showRefusals([]);
  if (key) enqueueAction(KEY_ACTIONS[key]);
};
$("#comment").oninput = ({ target }) => saveDecision({ comment: target.value });
$("#adjustment").oninput = () => showStatus("Not saved yet. Press Enter.", "fail");
$("#adjustment").onchange = ({ target }) => {
  if (!target.reportValidity()) return;
  if (target.value || answer.decision.chosen.length) saveMark(answer.decision.chosen, parseNumber(target.value));
  else removeMark();
};

// Startup

function promptForMarker() {
  const dialog = $("#marker-dialog"), form = $("form", dialog);
  return new Promise((resolve) => {
    form.onsubmit = () => { $("#marker").textContent = localStorage.marker = form.marker.value.trim(); };
    dialog.onclose = () => (localStorage.marker ? resolve() : dialog.showModal());
    dialog.showModal();
  });
}

function reloadPageState() {
  enqueueTask(openFragment);
  enqueueTask(refreshProgress);
}

$("#marker").onclick = promptForMarker;
$("#marker").textContent = localStorage.marker ?? "";
if (!localStorage.marker) await promptForMarker();
$("#find-student").onclick = openStudentSearch;
$("#students").onclose = reloadPageState;
// An earlier task may replace `location.hash` before this one runs.
window.onhashchange = ({ newURL }) => enqueueTask(() => openFragment(new URL(newURL).hash));
window.onpagehide = () => questionId && sendRequest(createRequest("leave"), { keepalive: true }).catch(() => {});
window.onbeforeunload = (event) => { if (outbox.requests.length || document.activeElement === $("#adjustment")) event.preventDefault(); };
showRefusals(loadRefusals());
reloadPageState();
setInterval(() => outbox.flush().then(refreshProgress).catch(() => {}), HEARTBEAT_INTERVAL_MS);
