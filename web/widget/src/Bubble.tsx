import type { VisitStore } from "gql-server-client";
import { ChevronDown, MessageCircle } from "lucide";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { Icon } from "./controls";
import { focusComposer, useMedia, useStore } from "./hooks";
import { Panel } from "./Panel";
import { useWords } from "./words";

const OPEN_KEY = "gql-chat:open";

/** Whether the panel was open on the tab's previous page. Undefined if it has never been opened there. */
function wasOpen() {
  try {
    const stored = sessionStorage.getItem(OPEN_KEY);
    return stored === null ? undefined : stored === "true";
  } catch {
    return undefined;
  }
}

function keepOpen(isOpen: boolean) {
  try {
    sessionStorage.setItem(OPEN_KEY, String(isOpen));
  } catch {
    // Where the browser forbids storage, each page starts with the panel closed.
  }
}

/** A button in the page's corner, and the panel that it opens. It sends no request until it has been opened. */
export function Bubble({ visit }: { visit: VisitStore }) {
  const words = useWords();
  const fillsScreen = useMedia("(max-width: 480px), (max-height: 480px)");
  const [isOpen, setIsOpen] = useState(() => wasOpen() && !fillsScreen);
  const isUsed = isOpen !== undefined;
  const corner = useRef<HTMLDivElement>(null);
  const dialog = useRef<HTMLDialogElement>(null);
  const launcher = useRef<HTMLButtonElement>(null);
  const movesFocus = useRef(false);
  const hasUnread = useUnread(isUsed ? visit : undefined, !!isOpen);

  function toggle() {
    if (isUsed && !isOpen) void visit.check();
    movesFocus.current = true;
    keepOpen(!isOpen);
    setIsOpen(!isOpen);
  }

  // In the top layer, no z-index, transform or overflow of the page reaches it.
  useLayoutEffect(() => corner.current?.showPopover(), []);

  useLayoutEffect(() => {
    const element = dialog.current;
    if (!element) return;
    element.close();
    if (isOpen && fillsScreen) element.showModal();
    else element.open = !!isOpen;
    if (movesFocus.current || element.matches(":modal")) (isOpen ? element : launcher.current)?.focus();
    if (movesFocus.current && isOpen) focusComposer(element);
    movesFocus.current = false;
    if (isOpen && fillsScreen) return stayAboveKeyboard(element);
  }, [isOpen, fillsScreen]);

  function onEscape(event: Event) {
    event.preventDefault();
    toggle();
  }

  return (
    <div class="corner" popover="manual" ref={corner}>
      <dialog
        ref={dialog}
        class={fillsScreen ? "full" : undefined}
        aria-label={words.title || words.assistant}
        tabIndex={-1}
        onCancel={(event) => event.target === dialog.current && onEscape(event)}
        onKeyDown={(event) => event.key === "Escape" && !event.isComposing && onEscape(event)}
      >
        {isUsed && <Panel visit={visit} onClose={toggle} />}
      </dialog>
      <button
        ref={launcher}
        type="button"
        class="launcher"
        aria-label={isOpen ? words.close : hasUnread ? words.openUnread : words.open}
        aria-expanded={!!isOpen}
        onClick={toggle}
      >
        <Icon icon={isOpen ? ChevronDown : MessageCircle} />
        {hasUnread && <span class="unread" />}
      </button>
    </div>
  );
}

/** Whether a reply has ended since the panel was closed, or since the page was loaded. */
function useUnread(visit: VisitStore | undefined, isOpen: boolean) {
  const state = useStore(visit);
  const chat = useStore(state?.status === "ready" ? state.session : undefined);
  const latest = chat?.messages.findLast(({ role, state }) => role === "ASSISTANT" && state === "COMPLETE")?.id;
  const seen = useRef<{ sessionId: string | undefined; latest: string | undefined }>();
  if (chat?.status !== "ready") return false;
  if (isOpen || !seen.current || seen.current.sessionId !== chat.id) seen.current = { sessionId: chat.id, latest };
  return seen.current.latest !== latest;
}

/** A phone's keyboard covers the page's lower part without making it shorter. */
function stayAboveKeyboard({ style }: HTMLElement) {
  const view = visualViewport;
  if (!view) return;
  const fit = () => {
    const isZoomed = view.scale > 1;
    style.height = isZoomed ? "" : `${view.height}px`;
    style.top = isZoomed ? "" : `${view.offsetTop}px`;
  };
  const listening = new AbortController();
  for (const type of ["resize", "scroll"]) view.addEventListener(type, fit, { signal: listening.signal });
  return () => {
    listening.abort();
    style.height = style.top = "";
  };
}
