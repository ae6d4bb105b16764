import { BookOpen, Plus } from "lucide-react";

import { Avatar } from "@/ui/Avatar";
import { Button } from "@/ui/Button";
import { Card } from "@/ui/Card";
import { openDialog } from "@/ui/Dialogs";
import { count } from "@/ui/format";
import { Page } from "@/ui/Page";
import { EmptyState, Pending } from "@/ui/states";

import { KnowledgeBaseDialog } from "./KnowledgeBaseDialog";
import { useKnowledgeBases } from "./useKnowledgeBases";

export function KnowledgePage() {
  const { knowledgeBases, error } = useKnowledgeBases();
  const create = (
    <Button
      variant="primary"
      icon={Plus}
      onClick={() => openDialog((close) => <KnowledgeBaseDialog onClose={close} />)}
    >
      New base
    </Button>
  );
  return (
    <Page title="Knowledge" subtitle="Documents that agents can search." actions={create}>
      {!knowledgeBases && <Pending error={error} />}
      {knowledgeBases?.length === 0 && (
        <EmptyState icon={BookOpen} title="No knowledge bases yet">
          Choose New base, add documents to it, then pick it in an agent’s settings.
        </EmptyState>
      )}
      <ul className="cards">
        {knowledgeBases?.map(({ id, name, description, documentCount }) => (
          <Card
            key={id}
            href={`/knowledge/${id}`}
            picture={<Avatar name={name} />}
            title={name}
            subtitle={count(documentCount, "document")}
            description={description}
          />
        ))}
      </ul>
    </Page>
  );
}
