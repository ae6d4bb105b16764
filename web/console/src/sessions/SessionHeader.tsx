import { useMutation } from "@apollo/client/react";
import type { Session } from "gql-server-client";
import { Download, Info, Settings2 } from "lucide-react";
import { lazy } from "react";
import { Link, useLocation } from "wouter";

import { DeleteSessionDocument } from "@/api/generated";
import { useChat } from "@/chat/useChat";
import { TakeoverButton } from "@/inbox/TakeoverButton";
import { useIsStaff } from "@/shell/viewer";
import { IconButton } from "@/ui/Button";
import { DeleteButton } from "@/ui/DeleteButton";
import { openDialog } from "@/ui/Dialogs";
import { count, tokens } from "@/ui/format";
import { PageHeader } from "@/ui/Page";
import { StatusBadge } from "@/ui/StatusBadge";

import { ExportDialog } from "./ExportDialog";
import { titleOf } from "./labels";
import { SettingsDialog } from "./SettingsDialog";

const DetailsDialog = lazy(async () => ({ default: (await import("./DetailsDialog")).DetailsDialog }));

export function SessionHeader({ session, offersTakeover }: { session: Session; offersTakeover: boolean }) {
  const { isUser, customer } = useChat();
  const { id } = session;
  const isStaff = useIsStaff();
  const [path, navigate] = useLocation();
  const list = path.startsWith("/inbox") ? "/inbox" : "/";
  const [deleteSession] = useMutation(DeleteSessionDocument, { variables: { id } });

  const showDetails = () => openDialog((close) => <DetailsDialog id={id} onClose={close} />);
  const showSettings = () => openDialog((close) => <SettingsDialog session={session} onClose={close} />);
  const showExport = () => openDialog((close) => <ExportDialog session={session} onClose={close} />);
  const subtitle = (
    <>
      {!isUser && customer && <strong className="truncate">{customer}</strong>}
      <StatusBadge status={session.status} />
      {session.forkedFrom && (
        <Link href={`/sessions/${session.forkedFrom.id}`} className="truncate">
          Fork<span className="wide-only">: see original</span>
        </Link>
      )}
      <span className="truncate">{session.agents.map((agent) => agent.name).join(", ")}</span>
      <span className="wide-only">{count(session.messageCount, "message")}</span>
      {session.usage.outputTokens > 0 && <span className="wide-only">Tokens: {tokens(session.usage)}</span>}
    </>
  );
  const actions = (
    <>
      {offersTakeover && <TakeoverButton session={session} isCompact />}
      <IconButton icon={Info} label="Session details" onClick={showDetails} />
      {!isStaff && <IconButton icon={Settings2} label="Session settings" onClick={showSettings} />}
      <IconButton icon={Download} label="Export session" onClick={showExport} />
      {!isStaff && (
        <DeleteButton
          label="Delete session"
          consequence="Its messages and runs are deleted for good, and a running agent is stopped."
          onDelete={() => deleteSession().then(() => navigate(list))}
        />
      )}
    </>
  );
  return <PageHeader title={titleOf(session)} back={list} subtitle={subtitle} actions={actions} />;
}
