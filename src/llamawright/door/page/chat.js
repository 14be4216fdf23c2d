// The chat. A conversation is kept only in this tab, and all that a model writes is put in as text.

const conversation = byId("conversation");
const messageBox = byId("message");
let messages = [];
let answering = null; // the controller of the request that is open

function offerModels(models) {
  const picker = byId("model");
  const isReady = (model) => model.state === "loaded";
  const names = [...new Set(models.flatMap((model) => model.chat_names))];
  const first = models.find((model) => isReady(model) && model.chat_names.length)?.chat_names[0];
  const chosen = names.includes(picker.value) ? picker.value : (first ?? names[0]);
  show(picker, names.map((name) => make("option", { value: name }, name)));
  if (picker.value !== chosen) picker.value = chosen;
  byId("send").disabled = messageBox.disabled = !names.length;
  messageBox.placeholder = names.length ? "Write a message" : "There is no model to chat with";
}

/** Yield the document of each server-sent event, and then null if the stream ended as it should. */
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      const [, field, value] = line.trim().match(/^(data|error): ?(.+)/s) ?? [];
      if (!field) continue;
      const event = value === "[DONE]" ? null : JSON.parse(value);
      if (field === "error" || event?.error) throw errorIn(event, "The model failed.");
      yield event;
    }
  }
}

/** One answer, as it comes. */
class Answer {
  text = "";
  isWhole = false;
  #reasoning = "";
  #content = "";
  #finish = "";
  #counts = {};
  #pieces = 0;
  #sentAt = performance.now();
  #firstAt = 0;
  #lastAt = 0;
  #thought = make("div.text", {});
  #thinking = make("details", { hidden: "" }, make("summary", {}, "Thinking"), this.#thought);
  #said = make("div.text", {});
  #remark = make("p.soft", {}, "Waiting for the model…");
  element = make("div.answer", { "aria-busy": true }, this.#thinking, this.#said, this.#remark);

  constructor(model) {
    this.model = model;
  }

  get hasBegun() {
    return this.#pieces > 0;
  }

  take(event) {
    const choice = event?.choices?.[0];
    const reasoning = choice?.delta?.reasoning_content ?? choice?.delta?.reasoning ?? "";
    const content = choice?.delta?.content ?? "";
    this.#finish = choice?.finish_reason ?? this.#finish;
    this.isWhole ||= !event || Boolean(this.#finish);
    Object.assign(this.#counts, event?.usage, event?.timings);
    if (!reasoning && !content) return;
    this.#reasoning += reasoning;
    this.#content += content;
    this.#pieces += 1;
    this.#lastAt = performance.now();
    this.#firstAt ||= this.#lastAt;
  }

  draw() {
    // Some servers leave the thought in the answer, between these tags.
    const [tagged = "", thought = ""] = this.#content.match(/^\s*<think>(.*?)(?:<\/think>\s*|$)/s) ?? [];
    this.text = this.#content.slice(tagged.length);
    extend(this.#thought, (this.#reasoning + thought).trimStart());
    extend(this.#said, this.text);
    this.#thinking.hidden = !this.#thought.textContent;
    if (this.hasBegun) this.#remark.textContent = this.#speeds();
  }

  end(wasStopped, failure) {
    this.draw();
    const ending = wasStopped ? "stopped" : this.#finish === "length" && "it reached the length limit";
    this.#remark.textContent = joined(this.#speeds(), ending);
    if (failure) this.element.append(make("p.small.bad", { role: "alert" }, withCode(failure)));
    this.element.removeAttribute("aria-busy");
  }

  /** The server's own figures where it gives them, and until then what has arrived. */
  #speeds() {
    if (!this.hasBegun) return this.model;
    const { completion_tokens, predicted_n, predicted_per_second, prompt_per_second, prompt_n } = this.#counts;
    const tokens = Number(completion_tokens ?? predicted_n ?? this.#pieces);
    const seconds = (this.#lastAt - this.#firstAt) / 1000;
    const speed = Number(predicted_per_second ?? (seconds > 0.2 ? (tokens - 1) / seconds : 0));
    return joined(
      this.model,
      counted(tokens, "token"),
      tokens > 1 && speed && speedOf(speed),
      `began after ${duration((this.#firstAt - this.#sentAt) / 1000)}`,
      prompt_n > 1 && prompt_per_second && `read at ${speedOf(Number(prompt_per_second))}`,
    );
  }
}

/** Add only what is new, so that a selection stays. */
function extend(element, text) {
  const node = element.firstChild ?? element.appendChild(new Text());
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}

/** Keep the end in view, unless the reader has scrolled away from it. */
function following(change) {
  const isAtTheEnd = conversation.scrollHeight - conversation.scrollTop - conversation.clientHeight < 40;
  change();
  if (isAtTheEnd) conversation.scrollTop = conversation.scrollHeight;
}

function setAnswering(controller) {
  const wasOnAButton = document.activeElement.matches("#send, #stop");
  answering = controller;
  byId("send").hidden = Boolean(controller);
  byId("stop").hidden = !controller;
  if (wasOnAButton) (controller ? byId("stop") : byId("send")).focus({ preventScroll: true });
}

async function send(text) {
  const history = messages; // "New chat" replaces it
  const question = { role: "user", content: text };
  const answer = new Answer(byId("model").value);
  const controller = new AbortController();
  conversation.querySelectorAll(".unanswered").forEach((element) => element.remove());
  const asked = make("div.text.question", {}, text);
  conversation.append(asked, answer.element);
  conversation.scrollTop = conversation.scrollHeight;
  setAnswering(controller);
  byId("composer").scrollIntoView({ block: "nearest" });
  const drawing = setInterval(() => document.hidden || following(() => answer.draw()), 60);
  let failure = "";
  try {
    const request = { model: answer.model, messages: [...history, question], stream: true };
    const response = await ask("v1/chat/completions", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ ...request, stream_options: { include_usage: true } }),
      signal: controller.signal,
    });
    look();
    for await (const event of eventsOf(response)) answer.take(event);
    if (!answer.isWhole) failure = "The answer was cut off.";
  } catch (error) {
    if (!controller.signal.aborted) failure = reasonOf(error);
  }
  clearInterval(drawing);
  following(() => answer.end(controller.signal.aborted, failure));
  controller.abort(); // after an error in the stream, this frees the model
  if (answer.text) {
    history.push(question, { role: "assistant", content: answer.text });
  } else if (history === messages) {
    // It is no part of the conversation, so it goes back in the box, to be sent again.
    for (const element of [asked, answer.element]) element.classList.add("unanswered");
    messageBox.value ||= text;
  }
  setAnswering(null);
  look();
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = messageBox.value.trim();
  if (!text || answering || !byId("model").value) return;
  messageBox.value = "";
  send(text);
});
messageBox.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
byId("stop").addEventListener("click", () => answering?.abort());
byId("chat").addEventListener("keydown", (event) => event.key === "Escape" && answering?.abort());
byId("new-chat").addEventListener("click", () => {
  answering?.abort();
  messages = [];
  conversation.replaceChildren();
  messageBox.focus();
});
