import { useMutation } from "@apollo/client/react";
import { Pencil } from "lucide-react";
import { useLocation } from "wouter";

import { DeleteKnowledgeBaseDocument, KnowledgeBaseDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { IconButton } from "@/ui/Button";
import { DeleteButton } from "@/ui/DeleteButton";
import { openDialog } from "@/ui/Dialogs";
import { Page } from "@/ui/Page";
import { NotFound, Pending } from "@/ui/states";

import { Documents } from "./Documents";
import { DocumentUpload } from "./DocumentUpload";
import { KnowledgeBaseDialog } from "./KnowledgeBaseDialog";
import { TrialSearch } from "./TrialSearch";

export function KnowledgeBasePage({ id }: { id: string }) {
  const [, navigate] = useLocation();
  const { data, error } = useLive(KnowledgeBaseDocument, { id });
  const [deleteBase] = useMutation(DeleteKnowledgeBaseDocument, { variables: { id } });
  if (!data) return <Pending error={error} />;
  const base = data.knowledgeBase;
  if (!base) return <NotFound noun="knowledge base" back="/knowledge" />;

  const actions = (
    <>
      <IconButton
        icon={Pencil}
        label="Edit knowledge base"
        onClick={() => openDialog((close) => <KnowledgeBaseDialog base={base} onClose={close} />)}
      />
      <DeleteButton
        label="Delete knowledge base"
        consequence="Its documents are deleted for good, and agents no longer search it."
        onDelete={() => deleteBase().then(() => navigate("/knowledge"))}
      />
    </>
  );
  return (
    <Page title={base.name} subtitle={base.description} back="/knowledge" actions={actions}>
      <DocumentUpload baseId={id} />
      {base.documentCount > 0 && <TrialSearch baseId={id} />}
      <Documents baseId={id} total={base.documentCount} />
    </Page>
  );
}
