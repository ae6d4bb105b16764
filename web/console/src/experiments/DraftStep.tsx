import { useMutation } from "@apollo/client/react";
import { useLocation } from "wouter";

import { AgentForm } from "@/agents/AgentForm";
import { Changes } from "@/agents/Changes";
import { useCapabilities } from "@/agents/useCapabilities";
import { DiscardAgentDraftDocument } from "@/api/generated";
import { ConfirmButton } from "@/ui/ConfirmButton";
import { Pending } from "@/ui/states";
import { showSuccess } from "@/ui/toast";

import { NextLink, Step } from "./Step";
import { type Progress, stepHref } from "./steps";

export function DraftStep({ agent }: Progress) {
  const [, navigate] = useLocation();
  const { capabilities, error } = useCapabilities();
  const [discard] = useMutation(DiscardAgentDraftDocument, { variables: { id: agent.id } });
  const next = stepHref(agent.id, "chat");
  const actions = agent.draft && (
    <>
      <ConfirmButton
        label="Discard draft"
        question="Discard the draft?"
        consequence="Its changes are lost. The live version stays as it is."
        onConfirm={discard}
      />
      <NextLink href={next}>Chat with it</NextLink>
    </>
  );
  function onSaved(hasWarnings: boolean) {
    showSuccess("The draft is saved.");
    if (!hasWarnings) navigate(next);
  }
  return (
    <Step title="Draft" hint="No customer meets it until you publish it." actions={actions}>
      {agent.draft && (
        <section className="chart">
          <h3>What it changes in version {agent.version}</h3>
          <Changes from={agent} to={agent.draft} />
        </section>
      )}
      {!capabilities && <Pending error={error} />}
      {capabilities && (
        <AgentForm
          {...{ agent, capabilities }}
          asDraft={{ onSaved, onClose: () => navigate(stepHref(agent.id, "cases")) }}
        />
      )}
    </Step>
  );
}
