import {
  type ChatClient,
  type Message,
  type Part,
  questionOf,
  type Rating,
  type SessionStore,
} from "gql-server-client";
import { Ban, Check, FileText, ThumbsDown, ThumbsUp, UserRound, X } from "lucide";
import { useMemo, useState } from "preact/hooks";

import { Icon, IconButton, Link } from "./controls";
import { focusComposer } from "./hooks";
import { Markdown } from "./Markdown";
import { fill, toolLabel, useWords } from "./words";

interface Props {
  message: Message;
  client: ChatClient;
  session: SessionStore;
}

type PartOf<Name> = Extract<Part, { __typename: Name }>;

/** A message that has not changed is the same object, so it is not drawn again. */
export function MessageRow({ message, client, session }: Props) {
  const Row = message.role === "USER" ? Sent : Reply;
  return useMemo(() => <Row message={message} client={client} session={session} />, [Row, message, client, session]);
}

function Sent(props: Props) {
  const words = useWords();
  const { content, state } = props.message;
  return (
    <div class={state === "SENDING" ? "message own sending" : "message own"}>
      <span class="unseen">{words.you}</span>
      <Files {...props} />
      {content.trim() && (
        <p class="said" dir="auto">
          {content}
        </p>
      )}
      {state === "SENDING" && !content.trim() && <p class="said">{words.sending}</p>}
      {state === "QUEUED" && <span class="hint">{words.queued}</span>}
    </div>
  );
}

/** Reasoning, commands and subagents are an agent's workings, which are left out even where the reader may see them. */
function Reply(props: Props) {
  const words = useWords();
  const { message, session } = props;
  const { parts, citations, fromStaff, state } = message;
  const [openMarker, setOpenMarker] = useState<number>();
  const toggle = (marker: number) => setOpenMarker((open) => (open === marker ? undefined : marker));
  const passage = citations.find(({ marker }) => marker === openMarker);

  function markerView(marker: number) {
    const citation = citations.find((each) => each.marker === marker);
    return (
      citation && (
        <button
          type="button"
          class="marker"
          aria-label={fill(words.source, marker)}
          aria-expanded={marker === openMarker}
          title={citation.title}
          onClick={() => toggle(marker)}
        >
          {marker}
        </button>
      )
    );
  }

  return (
    <div class="message" aria-busy={state === "STREAMING" && message.run?.status === "RUNNING"}>
      <span class={fromStaff ? "author" : "unseen"}>
        {fromStaff && <Icon icon={UserRound} />}
        {fromStaff ? words.staff : (message.agent?.name ?? words.assistant)}
      </span>
      {parts.map((part) =>
        part.__typename === "ToolCallPart" ? (
          <Call key={part.id} call={part} {...props} />
        ) : (
          part.__typename === "TextPart" &&
          part.text.trim() && (
            <div key={part.id} class={fromStaff ? "said staff" : "said"}>
              <Markdown text={part.text} markerView={markerView} />
            </div>
          )
        ),
      )}
      <Files {...props} />
      {citations.length > 0 && (
        <div class="files" role="group" aria-label={words.sources}>
          {citations.map(({ marker, title }) => (
            <button
              key={marker}
              type="button"
              class="file"
              aria-expanded={marker === openMarker}
              onClick={() => toggle(marker)}
            >
              <b>{marker}</b> <span class="truncate">{title}</span>
            </button>
          ))}
        </div>
      )}
      {passage && <Passage key={passage.marker} {...passage} />}
      {state === "COMPLETE" && !fromStaff && message.content.trim() && <Rate message={message} session={session} />}
    </div>
  );
}

const reveal = (element: HTMLElement | null) => element?.scrollIntoView({ block: "nearest" });

function Passage({ title, page, source, text }: Message["citations"][number]) {
  const words = useWords();
  return (
    <figure class="passage" ref={reveal}>
      <figcaption>
        <Link href={source ?? ""}>{title}</Link> {page !== null && <span class="hint">{fill(words.page, page)}</span>}
      </figcaption>
      <blockquote dir="auto" tabIndex={0}>
        {text}
      </blockquote>
    </figure>
  );
}

/** A question that the agent asked, and its answer, read as messages. */
function Exchange({ arguments: asked, result, status }: PartOf<"ToolCallPart">) {
  const { text } = questionOf({ request: asked });
  return (
    <>
      {text && (
        <div class="said">
          <Markdown text={text} />
        </div>
      )}
      {status === "SUCCEEDED" && typeof result === "string" && (
        <div class="message own">
          <p class="said" dir="auto">
            {result}
          </p>
        </div>
      )}
    </>
  );
}

function Call({ call, message: { run }, session }: Props & { call: PartOf<"ToolCallPart"> }) {
  const words = useWords();
  const { name, status, progress, progressMessage } = call;
  // A card or a notice stands for these.
  if (status === "AWAITING_INPUT" || name === "ask_for_human") return null;
  if (name === "ask_user") return <Exchange {...call} />;
  const label = toolLabel(words, name);
  const isWorking = status === "RUNNING" || status === "PENDING";
  const endings: Partial<Record<string, string>> = {
    FAILED: words.toolFailed,
    DENIED: words.toolDenied,
    ABORTED: words.toolStopped,
  };
  const note = isWorking ? progressMessage : endings[status];
  return (
    <div class={status === "PENDING" || progress !== null ? "call long" : "call"}>
      {isWorking ? <span class="spinner" /> : <Icon icon={endings[status] ? Ban : Check} />}
      <span class="call-name">
        {label} {note && <span class="hint">{note}</span>}
      </span>
      {status === "PENDING" && run && (
        <IconButton
          icon={X}
          label={fill(words.cancelCall, label)}
          onClick={({ currentTarget }) => {
            focusComposer(currentTarget);
            void session.cancel(run.id);
          }}
        />
      )}
      {progress !== null && <progress value={progress} aria-label={label} />}
    </div>
  );
}

function Files({ message, ...rest }: Props) {
  const files = message.parts.filter((part) => part.__typename === "FilePart");
  if (files.length === 0) return null;
  return (
    <div class="files">
      {files.map(({ id, file }) => (
        <StoredFile key={id} file={file} {...rest} />
      ))}
    </div>
  );
}

function StoredFile({ file, client, session }: Omit<Props, "message"> & Pick<PartOf<"FilePart">, "file">) {
  // These are the kinds that the server serves as images. The page's policy may still forbid them.
  const [showsPicture, setShowsPicture] = useState(/^image\/(png|jpeg|gif|webp)$/.test(file.mediaType));
  const [pictureUrl] = useState(client.fileUrl(file));
  const openFile = () =>
    void session.renewFileUrl(file.id).then(
      (url) => open(url, "_blank", "noreferrer"),
      () => undefined, // The session's `error` shows it.
    );
  return showsPicture ? (
    <button type="button" class="picture" onClick={openFile}>
      <img src={pictureUrl} alt={file.name} onError={() => setShowsPicture(false)} />
    </button>
  ) : (
    <button type="button" class="file" onClick={openFile}>
      <Icon icon={FileText} /> <span class="truncate">{file.name}</span>
    </button>
  );
}

function Rate({ message: { id, feedback }, session }: Omit<Props, "client">) {
  const words = useWords();
  const [asksWhy, setAsksWhy] = useState(false);

  const button = (rating: Rating) => (
    <IconButton
      icon={rating === "UP" ? ThumbsUp : ThumbsDown}
      label={rating === "UP" ? words.helpful : words.unhelpful}
      aria-pressed={feedback?.rating === rating}
      onClick={() => {
        const next = feedback?.rating === rating ? null : rating;
        setAsksWhy(next === "DOWN");
        void session.rate(id, next);
      }}
    />
  );

  function sendComment(event: SubmitEvent & { currentTarget: HTMLFormElement }) {
    event.preventDefault();
    focusComposer(event.currentTarget);
    void session.rate(id, "DOWN", new FormData(event.currentTarget).get("comment") as string);
  }

  return (
    <div class="rating">
      {button("UP")}
      {button("DOWN")}
      {asksWhy && feedback?.comment && <span class="hint">{words.thanks}</span>}
      {asksWhy && feedback?.rating === "DOWN" && !feedback.comment && (
        <form onSubmit={sendComment} ref={reveal}>
          <input name="comment" required autocomplete="off" aria-label={words.comment} placeholder={words.comment} />
          <button class="button">{words.send}</button>
        </form>
      )}
    </div>
  );
}
