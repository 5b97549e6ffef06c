// Patches formgrader's pages for a submission and for the assignments. It runs after their scripts, before they start.
(() => {
  const NUMBER = /^(\d{1,9}(\.\d*)?|\.\d+)$/;
  const CHANGED = "This answer has changed since it was marked. Enter a mark, or press Resolve to keep the old one.";
  const { answerVersion } = document.currentScript.dataset;
  const stockSync = Backbone.sync;
  let writeQueue = Promise.resolve();
  let pendingWriteCount = 0;
  let failureCount = 0;

  function showSaveError(message) {
    $("#save-error").remove();
    $('<div id="save-error" class="alert alert-danger" role="alert">')
      .css({ position: "fixed", inset: "60px 15% auto", zIndex: 2000, fontSize: 16, boxShadow: "0 2px 12px #0008" })
      .append('<button class="close" data-dismiss="alert" aria-label="Close">&times;</button>')
      .append($("<strong>").text("Not saved. "), $("<span>").text(message))
      .appendTo("body");
  }

  // Send `values` with the state that the page shows, so that the server can refuse a stale write.
  async function sendWrite(model, values, options) {
    const attrs = { ...values, answer_version: answerVersion, expected: model.serverValues };
    const sendRequest = () => stockSync("patch", model, { ...options, attrs, error: undefined });
    try {
      await sendRequest().catch(async (response) => {
        if (response.status !== 405) throw response;
        // The server was restarted. Listing the students makes it import proxlab's patches.
        await $.get(model.url().replace(/\/api\/[^/]+\/[^/]+$/, "/api/students"));
        return sendRequest();
      });
    } catch (response) {
      failureCount += 1;
      showSaveError(response.responseJSON?.message ?? `The request failed with status ${response.status}.`);
      options.error(response);
    } finally {
      pendingWriteCount -= 1;
    }
  }

  Backbone.Model.prototype.parse = function (response) {
    this.serverValues = response;
    return response;
  };
  // Writes are sequential, since each expects the values that the previous one stored.
  Backbone.sync = (method, model, options) => {
    if (method !== "update") return stockSync(method, model, options);
    const values = model.toJSON();
    pendingWriteCount += 1;
    writeQueue = writeQueue.then(() => sendWrite(model, values, options));
    return writeQueue;
  };
  // Leaving the page would discard the queued writes, so the browser asks first.
  addEventListener("beforeunload", (event) => {
    if (pendingWriteCount) event.preventDefault();
  });

  function patchAssignmentsPage() {
    const { initialize } = AssignmentUI.prototype;
    AssignmentUI.prototype.initialize = function (options) {
      initialize.call(this, options);
      this.listenTo(this.model, "error", () => {
        this.model.set(this.model.serverValues);
        this.closeModal();
      });
    };
  }

  function patchSubmissionPage() {
    const { initialize, render, save } = GradeUI.prototype;
    const initializeComment = CommentUI.prototype.initialize;

    // Without the network there is no MathJax, and formgrader would stop before it registers its keys.
    window.MathJax ??= { Hub: { Startup: { signal: { Interest: (listener) => listener("End") } } } };

    // Return whether all `inputs` are valid. The browser shows the message of the first that is not.
    const validateInputs = (inputs) => inputs.get().every((input) => input.reportValidity());

    Object.assign(GradeUI.prototype, {
      initialize() {
        // An input of type number drops invalid keys, so that 2,5 becomes 25.
        this.$inputs = this.$(".score, .extra-credit").attr({ type: "text", inputmode: "decimal", autocomplete: "off" });
        this.$inputs.on("input", (event) => this.normalizeInput(event.target));
        this.$changedNotice = $('<p class="alert alert-warning" role="status" style="margin: 0">').text(CHANGED);
        this.$el.children(".panel-heading").after(this.$changedNotice);
        this.listenTo(this.model, "request", this.render);
        this.listenTo(this.model, "error", () => {
          this.model.set(this.model.serverValues);
          this.$glyph.stop(true, true).hide();
        });
        initialize.call(this);
      },
      render() {
        render.call(this);
        this.$inputs.each((_, input) => input.setCustomValidity(""));
        const hasScore = this.model.get("manual_score") !== null;
        this.$changedNotice.toggle(hasScore && Boolean(this.model.get("needs_manual_grade")));
      },
      // Return the text of `input` with a decimal point. Mark `input` invalid unless that is a number in range.
      normalizeInput(input) {
        const text = input.value.trim().replace(",", ".");
        const maxScore = input === this.$score[0] ? this.model.get("max_score") : Infinity;
        const isValid = text === "" || (NUMBER.test(text) && Number(text) <= maxScore);
        const range = maxScore === Infinity ? "of 0 or more" : `from 0 to ${maxScore}`;
        input.setCustomValidity(isValid ? "" : `Not saved. Enter a number ${range}.`);
        return isValid ? text : input.value;
      },
      save() {
        this.$inputs.each((_, input) => void (input.value = this.normalizeInput(input)));
        if (validateInputs(this.$inputs)) save.call(this);
      },
    });

    // A refused comment keeps its text, so that the marker can copy it.
    CommentUI.prototype.initialize = function () {
      initializeComment.call(this);
      this.listenTo(this.model, "error", () => this.$glyph.stop(true, true).hide());
    };

    // Formgrader saves the focused input even if it is unchanged, and that resolves a changed answer.
    async function saveAndNavigate(navigate) {
      const previousFailureCount = failureCount;
      document.activeElement.blur(); // saves what was typed
      if (!validateInputs($(".score, .extra-credit"))) return;
      await writeQueue;
      if (failureCount === previousFailureCount) navigate();
    }
    FormGrader.prototype.save = saveAndNavigate;
    // Keep the focus until the click, so that a refusal of the save cannot arrive before it and go unseen.
    $(document).on("mousedown", "li.next a, li.previous a", (event) => event.preventDefault());
    $(document).on("click", "li.next a, li.previous a", (event) => {
      event.preventDefault();
      saveAndNavigate(() => location.assign(event.currentTarget.href));
    });
  }

  if (answerVersion) patchSubmissionPage();
  else patchAssignmentsPage();
})();
