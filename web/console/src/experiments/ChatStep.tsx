import { useMutation } from "@apollo/client/react";
import { MessagesSquare, RotateCcw } from "lucide-react";

import { CreateTestChatDocument } from "@/api/generated";
import { Chat } from "@/chat/Chat";
import { Button } from "@/ui/Button";
import { useKept } from "@/ui/kept";
import { EmptyState } from "@/ui/states";

import { NextLink, NoDraft, Step } from "./Step";
import { type Progress, stepHref } from "./steps";

export function ChatStep({ agent }: Progress) {
  const [sessionId, setSessionId] = useKept<string>(`test chat:${agent.id}`);
  const [create] = useMutation(CreateTestChatDocument, { variables: { agentId: agent.id } });
  if (!agent.draft) return <NoDraft agentId={agent.id} />;

  const start = async () => setSessionId((await create()).data?.createSession.session.id);
  const actions = (
    <>
      {sessionId && (
        <Button icon={RotateCcw} onClick={start}>
          Start again
        </Button>
      )}
      <NextLink href={stepHref(agent.id, "experiments")}>Run an experiment</NextLink>
    </>
  );
  return (
    <Step
      title="Test chat"
      hint="The draft answers, and no report counts it. Its tool calls are real."
      actions={actions}
    >
      <div className="chat test-chat">
        {sessionId ? (
          <Chat key={sessionId} id={sessionId} isEmbedded />
        ) : (
          <EmptyState
            icon={MessagesSquare}
            title="Try the draft"
            action={<Button onClick={start}>Start a test chat</Button>}
          >
            Write to it as a customer would.
          </EmptyState>
        )}
      </div>
    </Step>
  );
}
