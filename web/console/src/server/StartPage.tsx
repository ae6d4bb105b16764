import { useState } from "react";
import { Link } from "wouter";

import { useAgents } from "@/agents/useAgents";
import { CodeBlock } from "@/markdown/CodeBlock";
import { Select } from "@/ui/fields";
import { FormSection } from "@/ui/Form";
import { namesAsOptions } from "@/ui/options";
import { Pending } from "@/ui/states";

import { clientExamples, PROVIDER_EXAMPLE } from "./examples";
import { SetupPage } from "./SetupPage";

const serverUrl = new URL(".", location.href).href.replace(/\/$/, "");

export function StartPage() {
  const { agents, error } = useAgents();
  const [kind, setKind] = useState("React");
  if (!agents) return <Pending error={error} />;

  const [agent] = agents;
  const examples = clientExamples(serverUrl, agent?.handle ?? "HANDLE");
  const example = examples.find(({ name }) => name === kind);
  return (
    <SetupPage>
      <div className="steps">
        <FormSection title="1. Attach a model" hint="The built-in model, echo, only repeats what it is told.">
          <p>
            For a hosted model, start the server with its key set, such as <code>ANTHROPIC_API_KEY</code> or{" "}
            <code>OPENAI_API_KEY</code>. For llama.cpp, Ollama or vLLM, name the model’s server in the configuration,
            and start again.
          </p>
          <CodeBlock label="gql-server.toml" language="ini" text={PROVIDER_EXAMPLE} />
          <p>
            Then pick the provider and name the model in{" "}
            <Link href={`/agents/${agent?.id ?? "new"}`}>the agent’s settings</Link>.
          </p>
        </FormSection>
        <FormSection title="2. Connect your app" hint="Each example talks to this server as it stands.">
          <Select
            label="Client"
            options={namesAsOptions(examples.map(({ name }) => name))}
            value={kind}
            onChange={setKind}
          />
          {example?.install && <CodeBlock label="Install" text={example.install} />}
          {example && <CodeBlock label="Code" language={example.language} text={example.code} />}
          <p>
            If the server asks for a key, <Link href="/setup/keys">make one</Link> and send it as a bearer token.
          </p>
        </FormSection>
      </div>
    </SetupPage>
  );
}
