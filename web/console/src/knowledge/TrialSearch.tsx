import { useQuery } from "@apollo/client/react";
import { useState } from "react";
import { useDebounce } from "use-debounce";

import { errorMessage } from "@/api/errors";
import { SearchKnowledgeDocument } from "@/api/generated";
import { TextField } from "@/ui/fields";
import { Notice } from "@/ui/Notice";

/** It searches again whenever `contents` changes. */
export function TrialSearch({ baseId, contents }: { baseId: string; contents: string }) {
  const [typed, setTyped] = useState("");
  const [query] = useDebounce(typed.trim(), 200);
  return (
    <search className="fields">
      <TextField
        label="Try a search"
        type="search"
        placeholder="See what an agent would find"
        value={typed}
        onChange={setTyped}
      />
      {query && <Passages key={contents} id={baseId} query={query} />}
    </search>
  );
}

function Passages(variables: { id: string; query: string }) {
  const { data, error } = useQuery(SearchKnowledgeDocument, { variables, fetchPolicy: "no-cache" });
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
