// The dialog that finds a student and overrides their scores. Its requests bypass the outbox: each shows its outcome.

import { $, $$, parseNumber } from "./dom.js";
import { RefusedError, sendRequest } from "./outbox.js";

const dialog = $("#students"), queryInput = $("#search").query;
let student = null, latestRequest = null;

export function openStudentSearch() {
  for (const part of $$("#search-error, #search-results, #student")) part.replaceChildren();
  queryInput.value = "";
  latestRequest = null;
  dialog.showModal();
  queryInput.focus();
}

// Resolves to the response, or to null if the request failed or a later one superseded it.
async function sendLatestRequest(request) {
  latestRequest = request;
  try {
    const response = await sendRequest(request);
    if (latestRequest !== request) return null;
    $("#search-error").textContent = "";
    return response;
  } catch (error) {
    $("#search-error").textContent = error.message;
    return null;
  }
}

async function searchStudents() {
  const response = await sendLatestRequest({ do: "search", query: queryInput.value });
  if (!response) return [];
  $("#search-results").innerHTML = queryInput.value.trim() ? response.html : "";
  return $$("#search-results button");
}

async function openStudent(studentId) {
  const response = await sendLatestRequest({ do: "student", student_id: studentId });
  if (!response) return;
  student = response;
  $("#search-results").replaceChildren();
  $("#student").innerHTML = student.html;
  $("#student input")?.focus({ preventScroll: true });
}

// Shows `response`, and keeps what was typed into the forms other than that of `savedQuestionId`.
function refreshStudent(response, savedQuestionId) {
  const editedInputs = $$("#student input").filter((input) => input.value !== input.defaultValue)
    .map((input) => [getQuestionId(input), input.name, input.value]);
  student = response;
  $("#student").innerHTML = student.html;
  for (const [questionId, name, value] of editedInputs) {
    if (questionId !== savedQuestionId) getForm(questionId).elements[name].value = value;
  }
}

const getQuestionId = (element) => element.closest("section").dataset.question;
const getForm = (questionId) => $(`#student [data-question="${CSS.escape(questionId)}"] > form`);

async function saveOverride(form, withdrawsOverride) {
  const questionId = getQuestionId(form), studentId = student.student_id, { score, extraCredit, reason } = form.elements;
  let outcome = { textContent: "Saved", className: "pass" }, response = null, savedQuestionId = null;
  $("#student").inert = true;
  try {
    response = await sendRequest({
      do: "override",
      student_id: studentId,
      question_id: questionId,
      version: student.versions[questionId],
      reason: reason.value,
      score: score.value ? parseNumber(score.value) : null,
      extra_credit: extraCredit.value === extraCredit.defaultValue ? null : parseNumber(extraCredit.value),
      withdraws_override: withdrawsOverride,
    });
    savedQuestionId = questionId;
  } catch (error) {
    outcome = { textContent: `Not saved. ${error.message}`, className: "fail" };
    if (error instanceof RefusedError) response = await sendRequest({ do: "student", student_id: studentId }).catch(() => null);
  }
  $("#student").inert = false;
  if (!form.isConnected) {
    if (!savedQuestionId) $("#search-error").textContent = `${studentId}: ${outcome.textContent}`;
    return;
  }
  if (response) refreshStudent(response, savedQuestionId);
  Object.assign($("output", getForm(questionId)), outcome);
  $("button", getForm(questionId)).focus();
}

queryInput.oninput = searchStudents;
$("#search").onsubmit = async (event) => {
  event.preventDefault();
  const query = queryInput.value.trim(), buttons = await searchStudents();
  const match = buttons.length === 1 ? buttons[0] : buttons.find(({ dataset }) => query && [dataset.student, dataset.email].includes(query));
  if (match) await openStudent(match.dataset.student);
  else buttons[0]?.focus();
};
$("#search-results").onclick = ({ target }) => {
  const studentId = target.closest("button")?.dataset.student;
  if (studentId) openStudent(studentId);
};
$("#student").onsubmit = (event) => {
  event.preventDefault();
  saveOverride(event.target, event.submitter?.value === "withdraw");
};
$("#close-students").onclick = () => dialog.close();
dialog.onkeydown = (event) => {
  const stops = [queryInput, ...$$("#search-results button")], index = stops.indexOf(event.target);
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && index >= 0) stops[index + step]?.focus();
  else if (event.key === "/" && !event.target.matches("input")) queryInput.select();
  else return;
  event.preventDefault();
};
