import { createVisit, type VisitOptions, type VisitStore } from "gql-server-client";
import { render } from "preact";

import { Bubble } from "./Bubble";
import { FinishSignIn } from "./FinishSignIn";
import { complain } from "./hooks";
import { Panel } from "./Panel";
import { WordsContext, wordsWith } from "./words";

/** The build puts the text of styles.css here. */
declare const STYLES: string;

const SCRIPT_URL = (document.currentScript as HTMLScriptElement | null)?.src;
const VIEWS = { bubble: Bubble, inline: Panel, "finish-sign-in": FinishSignIn };
const THEMES = { auto: "light dark", light: "light", dark: "dark" };

// Unlike a style element, a constructed sheet needs no exception in the page's Content-Security-Policy.
const sheet = new CSSStyleSheet();
sheet.replaceSync(STYLES);

/** A page's shortcuts see only the host, so they would not know that a key was typed into a field. */
const keepFromPage = (event: Event) => event.stopPropagation();

export class ChatElement extends HTMLElement {
  static observedAttributes = ["url", "agent", "remember-guest", "mode", "theme", "words"];

  readonly #root = this.attachShadow({ mode: "open" });
  #token: VisitOptions["token"];
  #words: unknown;
  #visit: VisitStore | undefined;
  #isDue = false;

  constructor() {
    super();
    this.#root.adoptedStyleSheets = [sheet];
    for (const type of ["keydown", "keypress", "keyup"]) this.#root.addEventListener(type, keepFromPage);
    // What the page set before this script ran would hide the accessors.
    for (const name of ["token", "words"]) {
      const early = Object.getOwnPropertyDescriptor(this, name);
      if (early && Reflect.deleteProperty(this, name)) Reflect.set(this, name, early.value);
    }
  }

  get token() {
    return this.#token;
  }

  /** Setting it, even to the same function, asks again who is signed in. */
  set token(token: VisitOptions["token"] | null) {
    if (token != null && typeof token !== "function")
      throw new TypeError("gql-chat: `token` must be a function that returns a token.");
    if (!token !== !this.#token) this.#visit = undefined;
    this.#token = token ?? undefined;
    void this.#visit?.check();
    this.#redraw();
  }

  get words() {
    return this.#words;
  }

  set words(words: unknown) {
    this.#words = words;
    this.#redraw();
  }

  connectedCallback() {
    if (this.hasAttribute("token")) complain("`token` is not an attribute. Set the element's property to a function.");
    this.#redraw();
  }

  disconnectedCallback() {
    this.#redraw();
  }

  attributeChangedCallback(name: string, before: string | null, value: string | null) {
    if (before !== value && ["url", "agent", "remember-guest"].includes(name)) this.#visit = undefined;
    this.#redraw();
  }

  /** Once for several changes, and not before the page's own scripts have had their turn to set `token`. */
  #redraw() {
    if (this.#isDue) return;
    this.#isDue = true;
    const draw = () => {
      this.#isDue = false;
      render(this.isConnected ? this.#view() : null, this.#root);
    };
    if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", draw);
    else setTimeout(draw);
  }

  #view() {
    const View = this.#choice("mode", VIEWS) ?? Bubble;
    this.#visit ??= createVisit({
      url: this.getAttribute("url") ?? new URL(".", SCRIPT_URL || location.href).href,
      agent: this.getAttribute("agent") || undefined,
      token: this.#token && (() => this.#token?.()),
      remembersGuest: (this.getAttribute("remember-guest") ?? "false") !== "false",
    });
    return (
      <WordsContext.Provider value={wordsWith(this.#words ?? this.getAttribute("words"))}>
        <div class="root" style={{ colorScheme: this.#choice("theme", THEMES) ?? THEMES.auto }}>
          <View visit={this.#visit} />
        </div>
      </WordsContext.Provider>
    );
  }

  #choice<Value>(attribute: string, choices: Record<string, Value>) {
    const name = this.getAttribute(attribute);
    if (name === null) return undefined;
    if (Object.hasOwn(choices, name)) return choices[name];
    complain(`\`${attribute}\` is “${name}”, and must be one of: ${Object.keys(choices).join(", ")}.`);
  }
}
