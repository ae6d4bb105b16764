import { useMutation } from "@apollo/client/react";
import type { Session } from "gql-server-client";
import { Download, Settings2 } from "lucide-react";
import { useState } from "react";
import { Link, useLocation } from "wouter";

import { DeleteSessionDocument } from "@/api/generated";
import { TakeoverButton } from "@/inbox/TakeoverButton";
import { useIsStaff } from "@/shell/viewer";
import { IconButton } from "@/ui/Button";
import { DeleteButton } from "@/ui/DeleteButton";
import { count, tokens } from "@/ui/format";
import { PageHeader } from "@/ui/Page";
import { StatusBadge } from "@/ui/StatusBadge";

import { ExportDialog } from "./ExportDialog";
import { titleOf } from "./labels";
import { SettingsDialog } from "./SettingsDialog";

export function SessionHeader({ session }: { session: Session }) {
  const { id } = session;
  const isStaff = useIsStaff();
  const [path, navigate] = useLocation();
  const list = path.startsWith("/inbox") ? "/inbox" : "/";
  const [dialog, setDialog] = useState<"settings" | "export">();
  const [deleteSession] = useMutation(DeleteSessionDocument, { variables: { id } });

  const close = () => setDialog(undefined);
  const subtitle = (
    <>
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
      <TakeoverButton session={session} />
      {!isStaff && <IconButton icon={Settings2} label="Session settings" onClick={() => setDialog("settings")} />}
      <IconButton icon={Download} label="Export session" onClick={() => setDialog("export")} />
      {!isStaff && (
        <DeleteButton
          label="Delete session"
          consequence="Its messages and runs are deleted for good, and a running agent is stopped."
          onDelete={() => deleteSession().then(() => navigate(list))}
        />
      )}
    </>
  );
  return (
    <>
      <PageHeader title={titleOf(session)} back={list} subtitle={subtitle} actions={actions} />
      {dialog === "settings" && <SettingsDialog session={session} onClose={close} />}
      {dialog === "export" && <ExportDialog session={session} onClose={close} />}
    </>
  );
}
