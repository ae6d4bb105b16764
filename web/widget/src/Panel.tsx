import type { ChatError, VisitState, VisitStore } from "gql-server-client";
import { CircleAlert, Sparkles, SquarePen, X } from "lucide";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import { Composer } from "./Composer";
import { Icon, IconButton, Notice } from "./controls";
import { complain, focusComposer, useStore } from "./hooks";
import { Transcript } from "./Transcript";
import { errorText, useWords } from "./words";

export type Ready = Extract<VisitState, { status: "ready" }>;

export function Panel({ visit, onClose }: { visit: VisitStore; onClose?: () => void }) {
  const words = useWords();
  const state = useStore(visit);
  const ready = state.status === "ready" ? state : undefined;
  const chat = useStore(ready?.session);
  const isReconnecting = useStore(ready?.client.connection) === "reconnecting";
  const [isConfirming, setIsConfirming] = useState(false);
  const title = words.title || ready?.agent?.name || words.assistant;
  const panel = useRef<HTMLElement>(null);

  // The message box comes later than the panel, which has held the focus for it.
  useLayoutEffect(() => {
    if (ready && panel.current?.parentElement?.matches("dialog:focus")) focusComposer(panel.current);
  }, [ready]);

  function endConfirming(isConfirmed: boolean) {
    setIsConfirming(false);
    focusComposer(panel.current);
    if (isConfirmed) visit.startOver();
  }

  function onDrag(event: DragEvent) {
    if (!ready || !event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    if (event.type === "drop")
      ready.session.setDraftFiles([...ready.session.getState().draftFiles, ...event.dataTransfer.files]);
  }

  return (
    <section class="panel" aria-label={title} ref={panel} onDragOver={onDrag} onDrop={onDrag}>
      <div class="head">
        <Avatar avatar={ready?.agent?.avatar} />
        <h2>{title}</h2>
        {chat?.id && (
          <IconButton
            icon={SquarePen}
            label={words.newConversation}
            aria-expanded={isConfirming}
            onClick={() => setIsConfirming(!isConfirming)}
          />
        )}
        {onClose && <IconButton icon={X} label={words.close} onClick={onClose} />}
      </div>
      {isConfirming && chat?.id && (
        <div class="confirm">
          <p>{words.confirmNew}</p>
          <div class="buttons">
            <button type="button" class="button" onClick={() => endConfirming(false)}>
              {words.cancel}
            </button>
            <button type="button" class="button primary" onClick={() => endConfirming(true)}>
              {words.startNew}
            </button>
          </div>
        </div>
      )}
      {state.status === "failed" && <Failure error={state.error} onRetry={visit.check} />}
      {chat?.status === "failed" && chat.error && <Failure error={chat.error} onRetry={visit.check} />}
      {state.status === "loading" && <Loading />}
      {ready && chat && chat.status !== "failed" && (
        <>
          {chat.status === "loading" && chat.messages.length === 0 ? (
            <Loading />
          ) : (
            <Transcript {...ready} chat={chat} />
          )}
          <div class="foot">
            {isReconnecting && <Notice>{words.reconnecting}</Notice>}
            {chat.error && <Notice isError>{errorText(words, chat.error)}</Notice>}
            <Composer {...ready} chat={chat} />
          </div>
        </>
      )}
    </section>
  );
}

/** An agent's avatar is an emoji or an address. */
function Avatar({ avatar }: { avatar: string | null | undefined }) {
  const [broken, setBroken] = useState<string>();
  const isAddress = avatar?.includes("/");
  return (
    <span class="avatar" aria-hidden="true">
      {!avatar || avatar === broken ? (
        <Icon icon={Sparkles} />
      ) : isAddress ? (
        <img src={avatar} alt="" referrerpolicy="no-referrer" onError={() => setBroken(avatar)} />
      ) : (
        avatar
      )}
    </span>
  );
}

export function Loading() {
  return (
    <div class="blank" role="status" aria-label={useWords().loading}>
      <span class="spinner" />
    </div>
  );
}

export function Failure({ error, onRetry }: { error: ChatError; onRetry?: () => Promise<void> }) {
  const words = useWords();
  useEffect(() => {
    const advice = ` If the server is up, its auth.allowed_origins may lack ${location.origin}, or the page's Content-Security-Policy may forbid it.`;
    complain(error.code === "NETWORK" ? error.message + advice : error.message);
  }, [error.code, error.message]);
  return (
    <div class="blank" role="alert">
      <Icon icon={CircleAlert} />
      <p>{errorText(words, error)}</p>
      {error.code === "NOT_SET_UP" && <p class="hint">{error.message}</p>}
      {onRetry && (
        <button type="button" class="button" onClick={() => void onRetry()}>
          {words.retry}
        </button>
      )}
    </div>
  );
}
