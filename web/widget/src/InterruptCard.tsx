import {
  type Answer,
  type Interrupt,
  type QuestionField,
  questionOf,
  responseOf,
  type SessionStore,
  signInOf,
} from "gql-server-client";
import { type IconNode, KeyRound, MessageCircleQuestion, ShieldCheck } from "lucide";
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";

import { Icon, Link } from "./controls";
import { focusComposer } from "./hooks";
import { Markdown } from "./Markdown";
import { fill, readable, toolLabel, useWords } from "./words";

/** About the time that a person needs to see a new card, and hold back a click that was meant for the one before. */
const SETTLE_MS = 400;

interface Props {
  interrupt: Interrupt;
  session: SessionStore;
}

export function InterruptCard(props: Props) {
  const { kind } = props.interrupt;
  const Body = kind === "APPROVAL" ? Approval : kind === "AUTHORIZATION" ? SignIn : Question;
  return <Body {...props} />;
}

interface CardProps extends Props {
  icon: IconNode;
  title: string;
  /** The label of the button that refuses, and its answer. Without an answer, the interrupt is dismissed. */
  refusal: [label: string, answer?: Answer];
  /** The control that goes on. If it submits the form, `answerOf` makes the answer. */
  primary: ComponentChildren;
  answerOf?: (form: FormData) => Answer;
  children: ComponentChildren;
}

function Card({ interrupt: { id }, session, icon, title, refusal, primary, answerOf, children }: CardProps) {
  const [isResting, setIsResting] = useState(true);
  useEffect(() => {
    const timer = setTimeout(() => setIsResting(false), SETTLE_MS);
    return () => clearTimeout(timer);
  }, []);

  function respond(event: Event, answer: Answer | undefined) {
    event.preventDefault();
    focusComposer(event.currentTarget);
    setIsResting(true);
    (answer ? session.resolve(id, answer) : session.dismiss(id)).catch(() => setIsResting(false));
  }

  return (
    <form
      class="card"
      aria-label={title}
      onSubmit={(event) => respond(event, answerOf?.(new FormData(event.currentTarget)))}
    >
      <h3>
        <Icon icon={icon} /> {title}
      </h3>
      {children}
      <fieldset class="buttons" disabled={isResting}>
        <button type="button" class="button" onClick={(event) => respond(event, refusal[1])}>
          {refusal[0]}
        </button>
        {primary}
      </fieldset>
    </form>
  );
}

function Approval(props: Props) {
  const words = useWords();
  const { toolCall, request } = props.interrupt;
  const { text } = questionOf(props.interrupt);
  const details = toolCall ? toolCall.arguments : text ? null : request;
  return (
    <Card
      {...props}
      icon={ShieldCheck}
      title={words.approval}
      refusal={[words.deny, { approved: false }]}
      primary={<button class="button primary">{words.approve}</button>}
      answerOf={() => ({ approved: true })}
    >
      {toolCall && <p>{toolLabel(words, toolCall.name)}</p>}
      {text && <Markdown text={text} />}
      {details != null && <Details value={details} />}
    </Card>
  );
}

const asText = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value, null, 1));

/** Shows every argument whole, because the user answers for them. */
function Details({ value }: { value: unknown }) {
  if (typeof value !== "object" || !value) return <p>{asText(value)}</p>;
  if (Object.keys(value).length === 0) return null;
  return (
    <dl>
      {Object.entries(value).map(([name, each]) => (
        <div key={name}>
          <dt>{readable(name)}</dt>
          <dd dir="auto">{asText(each)}</dd>
        </div>
      ))}
    </dl>
  );
}

function SignIn(props: Props) {
  const words = useWords();
  const { toolServer = "", url } = signInOf(props.interrupt) ?? {};
  const link = url && (
    <a class="button primary" href={url} target="_blank" rel="noreferrer">
      {words.signIn}
    </a>
  );
  return (
    <Card
      {...props}
      icon={KeyRound}
      title={fill(words.signInTo, toolLabel(words, toolServer))}
      refusal={[words.cancel]}
      primary={link}
    >
      <p>{url ? words.signInWhy : words.signInElsewhere}</p>
    </Card>
  );
}

function Question(props: Props) {
  const words = useWords();
  const { text, toolServer, url, fields, schema } = questionOf(props.interrupt);

  function answerOf(form: FormData): Answer {
    const typed = (name: string) => form.getAll(name) as string[];
    const [own = ""] = typed("answer");
    if (!toolServer) return { response: schema ? jsonOrText(own) : own };
    if (url) return { approved: true };
    const values = fields.map(
      ({ name, type }) => [name, type === "array" ? typed(`.${name}`) : typed(`.${name}`)[0]] as const,
    );
    return { response: responseOf(fields, Object.fromEntries(values)) };
  }

  return (
    <Card
      {...props}
      icon={MessageCircleQuestion}
      title={toolServer ? fill(words.serverQuestion, toolLabel(words, toolServer)) : words.question}
      refusal={toolServer ? [words.decline, { approved: false }] : [words.skip]}
      primary={<button class="button primary">{toolServer && url ? words.continue : words.answer}</button>}
      answerOf={answerOf}
    >
      {text ? <Markdown text={text} /> : <Details value={props.interrupt.request} />}
      {url && <Link href={url}>{url}</Link>}
      {!!schema && <Details value={{ [words.jsonAnswer]: schema }} />}
      {fields.map((field) => (
        <Field key={field.name} {...field} />
      ))}
      {!toolServer && (
        <input
          name="answer"
          required
          autocomplete="off"
          dir="auto"
          aria-label={words.yourAnswer}
          placeholder={words.yourAnswer}
        />
      )}
    </Card>
  );
}

/** What is not JSON goes as text, of which the server then says how it misses the schema. */
function jsonOrText(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function Field({ name, label, hint, type, required, options, initial, min, max }: QuestionField) {
  const words = useWords();
  // A control named as a property of forms, such as `closest`, would hide that property.
  const common = { name: `.${name}`, required };
  const yesOrNo = [
    { value: "true", label: words.yes },
    { value: "false", label: words.no },
  ];
  const choices = type === "boolean" ? yesOrNo : options;
  const note = hint && <span class="hint">{hint}</span>;
  if (Array.isArray(initial)) {
    return (
      <fieldset class="field">
        <legend>{label}</legend>
        {note}
        {choices?.map(({ value, label }) => (
          <label key={value} class="choice">
            <input type="checkbox" name={common.name} value={value} defaultChecked={initial.includes(value)} /> {label}
          </label>
        ))}
      </fieldset>
    );
  }
  const number = (type === "number" || type === "integer") && {
    type: "number",
    step: type === "number" ? "any" : 1,
    min,
    max,
  };
  return (
    <label class="field">
      {label} {note}
      {choices ? (
        <select {...common}>
          <option value="" />
          {choices.map(({ value, label }) => (
            <option key={value} value={value} selected={value === initial}>
              {label}
            </option>
          ))}
        </select>
      ) : (
        <input {...common} {...number} defaultValue={initial} />
      )}
    </label>
  );
}
