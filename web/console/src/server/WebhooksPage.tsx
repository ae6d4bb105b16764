import { useMutation } from "@apollo/client/react";
import { Webhook } from "lucide-react";
import { useState } from "react";

import { DeliveriesDocument, type DeliveryStatus, RedeliverDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { Button } from "@/ui/Button";
import { count, jsonText } from "@/ui/format";
import { idsOf } from "@/ui/options";
import { Pager } from "@/ui/Pager";
import { Settling } from "@/ui/Settling";
import { EmptyState, Pending } from "@/ui/states";
import { lookOf } from "@/ui/status";
import { StatusBadge } from "@/ui/StatusBadge";
import { Time } from "@/ui/Time";

import { SetupPage } from "./SetupPage";

const STATUSES: DeliveryStatus[] = ["PENDING", "DELIVERED", "FAILED"];

export function WebhooksPage() {
  const [status, setStatus] = useState<DeliveryStatus>();
  const [cursors, setCursors] = useState<string[]>([]);
  // Under Failed are also those that will be tried again: whoever looks there wants to know what does not arrive.
  const filters = status === "FAILED" ? { failing: true } : { status };
  const { data, error } = useLive(DeliveriesDocument, { ...filters, after: cursors.at(-1) });
  const [redeliver] = useMutation(RedeliverDocument);
  const page = data?.webhookDeliveries;

  function filter(picked: string) {
    setStatus(STATUSES.find((each) => each === picked));
    setCursors([]);
  }
  const picker = (
    <select aria-label="Status" value={status ?? ""} onChange={(event) => filter(event.target.value)}>
      <option value="">Any status</option>
      {STATUSES.map((each) => (
        <option key={each} value={each}>
          {lookOf(each).label}
        </option>
      ))}
    </select>
  );
  return (
    <SetupPage actions={picker}>
      {!page && <Pending error={error} />}
      {page?.nodes.length === 0 && (
        <EmptyState icon={Webhook} title="No deliveries">
          {status
            ? "None has this status."
            : "Name a webhook under [webhooks] in gql-server.toml, and its events show here."}
        </EmptyState>
      )}
      <Settling subject={idsOf(page?.nodes ?? []).join()}>
        <ul className="rows" aria-label="Deliveries">
          {page?.nodes.map((delivery) => (
            <li key={delivery.id} className="record">
              <details className="record-text">
                <summary>
                  <strong>{delivery.event}</strong>{" "}
                  <span className="hint">
                    to {delivery.webhook} · {count(delivery.attempts, "attempt")}
                  </span>
                  {delivery.error && <span className="run-error">{delivery.error}</span>}
                </summary>
                <pre className="mono plain-text">{jsonText(delivery.data)}</pre>
              </details>
              {delivery.nextAttemptAt && (
                <span className="hint">
                  Next attempt: <Time value={delivery.nextAttemptAt} exact />
                </span>
              )}
              <StatusBadge status={delivery.status} />
              <Time value={delivery.createdAt} />
              <Button onClick={() => redeliver({ variables: { id: delivery.id } })}>Send again</Button>
            </li>
          ))}
        </ul>
      </Settling>
      <Pager cursors={cursors} older={page?.pageInfo.hasNextPage && page.pageInfo.endCursor} onChange={setCursors} />
    </SetupPage>
  );
}
