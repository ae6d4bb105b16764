import { type Answer, type Interrupt, questionOf } from "gql-server-client";
import { Check, MessageCircleQuestion, ShieldQuestion } from "lucide-react";

import { JsonBlock } from "@/markdown/CodeBlock";
import { Markdown } from "@/markdown/Markdown";
import { Button } from "@/ui/Button";
import { TextArea } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { jsonText, parseJson } from "@/ui/format";
import { useDraft } from "@/ui/useDraft";

import { Effects } from "./Effects";
import { ServerQuestion } from "./ServerQuestion";
import { SignIn } from "./SignIn";
import { useChat } from "./useChat";

interface Props {
  interrupt: Interrupt;
  typed: ReturnType<typeof useTyped>;
  resolve: (answer: Answer) => Promise<unknown>;
}

const useTyped = ({ id }: Interrupt) => useDraft({ response: "", arguments: null as string | null }, `interrupt:${id}`);

export function InterruptCard({ interrupt }: { interrupt: Interrupt }) {
  const { store, isUser, customer } = useChat();
  const typed = useTyped(interrupt);
  const resolve = (answer: Answer) => store.resolve(interrupt.id, answer).then(typed.discard);
  const Asking = interrupt.kind === "QUESTION" && questionOf(interrupt).toolServer ? ServerQuestion : Question;
  const Body = interrupt.kind === "APPROVAL" ? Approval : interrupt.kind === "AUTHORIZATION" ? SignIn : Asking;
  return (
    <section className="interrupt" aria-label="Waiting for you" tabIndex={-1}>
      {!isUser && !interrupt.forStaff && <p className="hint">You answer in the place of {customer || "the user"}.</p>}
      <Body interrupt={interrupt} typed={typed} resolve={resolve} />
    </section>
  );
}

/** `request` is free-form: an outside agent chooses its keys. */
const fieldsOf = (value: unknown) => Object(value) as Record<string, unknown>;

/** To the server, null means that nothing was edited, and it would run the original. */
function parseArguments(text: string) {
  const parsed = parseJson(text, "Arguments");
  if (typeof parsed === "object" && parsed !== null && !Array.isArray(parsed)) return parsed;
  throw new Error("Arguments must be a JSON object. To run the call as it was, choose Cancel edit.");
}

function Approval({ interrupt, typed, resolve }: Props) {
  const { value: reason, onChange: setReason } = typed.bind("response");
  const { value: edited, onChange: setEdited } = typed.bind("arguments");
  const { store, role, isUser, customer } = useChat();
  const call = interrupt.toolCall;
  const words = questionOf(interrupt).text;
  // An ACP agent offers options, and can't take edited arguments.
  const editable = call && !fieldsOf(interrupt.request).options;
  const approve = async () =>
    resolve({ approved: true, arguments: edited === null ? undefined : parseArguments(edited) });
  return (
    <>
      <h2>
        <ShieldQuestion />
        <span>
          {interrupt.run.name} asks{" "}
          {call ? (
            <>
              to run <code>{call.name}</code>
            </>
          ) : (
            "for approval"
          )}
          {!isUser && customer && ` for ${customer}`}
        </span>
        {interrupt.forStaff && <span className="tag">Staff only</span>}
      </h2>
      {words && <Markdown text={words} />}
      {edited === null ? (
        <JsonBlock label={call ? "Arguments" : "Request"} value={call ? call.arguments : interrupt.request} />
      ) : (
        <TextArea label="Arguments" className="mono" value={edited} onChange={setEdited} autoFocus />
      )}
      {role !== "USER" && interrupt.forStaff && <Effects sessionId={store.getState().id ?? ""} />}
      <div className="buttons">
        <input
          aria-label="Reason for denying"
          placeholder="Reason, if you deny"
          value={reason}
          onChange={(event) => setReason(event.target.value)}
        />
        {editable && (
          <Button variant="plain" onClick={() => setEdited(edited === null ? jsonText(call.arguments) : null)}>
            {edited === null ? "Edit arguments" : "Cancel edit"}
          </Button>
        )}
        <Button onClick={() => resolve({ approved: false, response: reason.trim() || undefined })}>Deny</Button>
        <Button variant="primary" icon={Check} onClick={approve}>
          Approve
        </Button>
      </div>
    </>
  );
}

/** A question, or a client-side tool, whose result a person gives here in the app's place. */
function Question({ interrupt, typed, resolve }: Props) {
  const { value: response, onChange: setResponse } = typed.bind("response");
  const { store } = useChat();
  const isTool = interrupt.kind === "CLIENT_TOOL";
  const { text: words, schema } = questionOf(interrupt);
  const wantsJson = schema !== undefined;
  const answer = () => resolve({ response: wantsJson ? parseJson(response, "Your answer") : response });
  return (
    <Form submitLabel="Answer" onSubmit={answer} onCancel={() => store.dismiss(interrupt.id).then(typed.discard)}>
      <h2>
        <MessageCircleQuestion />
        {interrupt.run.name} {isTool ? "waits for a tool that runs in your app" : "has a question"}
      </h2>
      {words ? <Markdown text={words} /> : <JsonBlock label="Request" value={interrupt.request} />}
      {wantsJson && <JsonBlock label="Answer in JSON of this schema" value={schema} />}
      <input
        aria-label={isTool ? "Result" : "Your answer"}
        placeholder={isTool ? "Result" : "Your answer"}
        value={response}
        required
        onChange={(event) => setResponse(event.target.value)}
      />
    </Form>
  );
}
