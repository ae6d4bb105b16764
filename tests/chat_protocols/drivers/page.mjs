// Enough of a browser for React. It must be imported before react-dom.
import { Window } from "happy-dom";

globalThis.window = new Window();
globalThis.document = window.document;
globalThis.navigator ??= window.navigator;
