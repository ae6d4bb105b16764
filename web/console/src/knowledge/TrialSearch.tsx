import { skipToken, useQuery } from "@apollo/client/react";
import { useState } from "react";
import { useDebounce } from "use-debounce";

import { SearchKnowledgeDocument } from "@/api/generated";
import { TextField } from "@/ui/fields";
import { Notice } from "@/ui/Notice";

export function TrialSearch({ baseId }: { baseId: string }) {
  const [typed, setTyped] = useState("");
  const [query] = useDebounce(typed.trim(), 200);
  const { data, error } = useQuery(
    SearchKnowledgeDocument,
    query ? { variables: { id: baseId, query }, fetchPolicy: "no-cache" } : skipToken,
  );
  const passages = query ? data?.searchKnowledge : undefined;
  return (
    <search className="fields">
      <TextField
        label="Try a search"
        type="search"
        placeholder="See what an agent would find"
        value={typed}
        onChange={setTyped}
      />
      {error && <Notice tone="danger">{error.message}</Notice>}
      {passages?.length === 0 && <p className="hint">No passage has any of these words.</p>}
      <ul className="rows" aria-label="Passages">
        {passages?.map(({ document, text }, index) => (
          <li key={index} className="passage">
            <strong>{document.title}</strong>
            <p className="muted plain-text">{text}</p>
          </li>
        ))}
      </ul>
    </search>
  );
}
