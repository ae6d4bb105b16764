import { useMutation } from "@apollo/client/react";
import { KeyRound } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";

import { useAgents } from "@/agents/useAgents";
import { credential } from "@/api/credential";
import { CreateApiKeyDocument } from "@/api/generated";
import { CodeBlock } from "@/markdown/CodeBlock";
import { Button } from "@/ui/Button";
import { Select } from "@/ui/fields";
import { FormSection } from "@/ui/Form";
import { Notice } from "@/ui/Notice";
import { namesAsOptions, nodesAsOptions } from "@/ui/options";
import { Pending } from "@/ui/states";

import { clientExamples, PROVIDER_EXAMPLE, widgetExample } from "./examples";
import { SetupPage } from "./SetupPage";
import { WidgetPreview } from "./WidgetPreview";

const serverUrl = new URL(".", location.href).href.replace(/\/$/, "");
// The examples end up in web pages, so they never get the admin's own key.
const TRIAL_KEY = { role: "USER", name: "Setup’s examples", subject: "setup-example" } as const;

export function StartPage() {
  const { agents, error } = useAgents();
  const [kind, setKind] = useState("React");
  const [agentId, setAgentId] = useState<string>();
  const [createKey, created] = useMutation(CreateApiKeyDocument, {
    variables: { input: TRIAL_KEY },
    fetchPolicy: "no-cache",
  });
  if (!agents) return <Pending error={error} />;

  const offered = agents.filter(({ visibility }) => visibility === "PUBLIC");
  const agent = offered.find(({ id }) => id === agentId) ?? offered[0];
  const handle = agent?.handle ?? "HANDLE";
  const trialKey = created.data?.createApiKey.secret;
  const key = trialKey ?? (credential ? "YOUR_KEY" : undefined);
  const examples = clientExamples(serverUrl, handle, key);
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
            <Link href={`/agents/${(agent ?? agents[0])?.id ?? "new"}`}>the agent’s settings</Link>.
          </p>
        </FormSection>
        <FormSection title="2. Put a chat on your site" hint="This is the widget itself, and its sessions are real.">
          {agent && offered.length > 1 && (
            <Select label="Agent" options={nodesAsOptions(offered)} value={agent.id} onChange={setAgentId} />
          )}
          {!agent && <Notice tone="neutral">Customers need a public agent to talk to, and there is none.</Notice>}
          {credential && !trialKey && (
            <Notice
              tone="neutral"
              title="This server asks for a key"
              actions={
                <Button icon={KeyRound} onClick={createKey}>
                  Make a trial key
                </Button>
              }
            >
              A user’s key makes the widget and every example on this page work.
            </Notice>
          )}
          {trialKey && (
            <Notice tone="warning" title="The examples hold a real user’s key">
              <Link href="/setup/keys">Revoke it</Link> when you are done. On your site, give each user their own JWT,
              and list the site in <code>auth.allowed_origins</code>, as any page with these examples needs.
            </Notice>
          )}
          <CodeBlock label="In your page’s body" language="xml" text={widgetExample(serverUrl, handle, key)} />
          {agent && (trialKey || !credential) && <WidgetPreview handle={handle} apiKey={trialKey} />}
        </FormSection>
        <FormSection title="3. Or connect your own app" hint="Each example talks to this server.">
          <Select
            label="Client"
            options={namesAsOptions(examples.map(({ name }) => name))}
            value={kind}
            onChange={setKind}
          />
          {example?.install && <CodeBlock label="Install" text={example.install} />}
          {example && <CodeBlock label="Code" language={example.language} text={example.code} />}
        </FormSection>
      </div>
    </SetupPage>
  );
}
