import { useState } from "react";
import { useDebounce } from "use-debounce";

import { errorMessage } from "@/api/errors";
import { SearchKnowledgeDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { TextField } from "@/ui/fields";
import { Notice } from "@/ui/Notice";

import { AudienceFields, toAudience } from "./AudienceFields";

export function TrialSearch({ baseId }: { baseId: string }) {
  const [typed, setTyped] = useState("");
  const [groups, setGroups] = useState("");
  const [owner, setOwner] = useState("");
  const [query] = useDebounce(typed.trim(), 200);
  const [settledGroups] = useDebounce(groups, 200);
  const [settledOwner] = useDebounce(owner, 200);
  const audience = toAudience({ groups: settledGroups, owner: settledOwner });
  return (
    <search className="fields">
      <TextField
        label="Try a search"
        type="search"
        placeholder="See what an agent would find"
        value={typed}
        onChange={setTyped}
      />
      {query && (
        <>
          <AudienceFields
            prefix="Search as"
            groups={{ value: groups, onChange: setGroups }}
            owner={{ value: owner, onChange: setOwner }}
          />
          <Passages id={baseId} query={query} {...audience} />
        </>
      )}
    </search>
  );
}

function Passages(variables: { id: string; query: string; groups: string[]; owner: string | null }) {
  const { data, error } = useLive(SearchKnowledgeDocument, variables);
  const passages = data?.searchKnowledge;
  return (
    <>
      {error && <Notice tone="danger">{errorMessage(error)}</Notice>}
      {passages?.length === 0 && <p className="hint">No passage matches.</p>}
      <ul className="rows" aria-label="Passages">
        {passages?.map(({ document, text }, index) => (
          <li key={index} className="passage">
            <strong>{document.title}</strong>
            <p className="muted plain-text">{text}</p>
          </li>
        ))}
      </ul>
    </>
  );
}
