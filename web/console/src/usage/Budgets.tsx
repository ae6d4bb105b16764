import { useMutation } from "@apollo/client/react";
import { Pencil, Plus } from "lucide-react";
import { Link } from "wouter";

import { type BudgetRowFragment, BudgetsDocument, SetBudgetDocument } from "@/api/generated";
import { readFresh, useLive } from "@/api/live";
import { Button, IconButton } from "@/ui/Button";
import { DeleteButton } from "@/ui/DeleteButton";
import { Dialog } from "@/ui/Dialog";
import { openDialog } from "@/ui/Dialogs";
import { Select, TextField, Warnings } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { count } from "@/ui/format";
import { Pending } from "@/ui/states";
import { Time } from "@/ui/Time";
import { useEditor } from "@/ui/useEditor";

import { dollars } from "./measures";
import { ownerHref } from "./ownerHref";

const MOST_BUDGETS = 500;
const SCOPES = { EACH_USER: "Each user", OWNER: "One owner", TENANT: "Everyone together" };
/** The server's configuration sets these. */
const GUEST_SCOPES = { GUESTS: "All guests together", EACH_GUEST: "Each guest" };
const LABELS = { ...SCOPES, ...GUEST_SCOPES };
const PERIODS = { MONTH: "Each month", DAY: "Each day" };

const asOptions = (labels: Record<string, string>) =>
  Object.entries(labels).map(([value, label]) => ({ value, label }));
const keyOf = ({ scope, period, owner }: { scope: string; period: string; owner: string | null }) =>
  `${scope}:${period}:${scope === "OWNER" ? owner : ""}`;
const targetOf = ({ scope, owner }: { scope: string; owner: string | null }) => ({
  wholeTenant: scope === "TENANT",
  owner: scope === "OWNER" ? owner : null,
});

const edit = (budget?: BudgetRowFragment) => openDialog((close) => <BudgetDialog budget={budget} onClose={close} />);

export function Budgets() {
  const { data, error } = useLive(BudgetsDocument, { first: MOST_BUDGETS });
  return (
    <>
      <div className="section-head">
        <h2>Budgets</h2>
        <Button icon={Plus} onClick={() => edit()}>
          Set a budget
        </Button>
      </div>
      {!data && <Pending error={error} />}
      {data?.budgets.length === 0 && (
        <p className="hint">None is set. Past a budget, new messages are refused until the next period.</p>
      )}
      <ul className="rows" aria-label="Budgets">
        {data?.budgets.map((budget) => (
          <Row key={keyOf(budget)} budget={budget} />
        ))}
      </ul>
      {data && data.budgets.length >= MOST_BUDGETS && <p className="hint">Only the first {MOST_BUDGETS} are shown.</p>}
    </>
  );
}

function Row({ budget }: { budget: BudgetRowFragment }) {
  const { scope, owner, tokens, cost } = budget;
  const [remove] = useMutation(SetBudgetDocument, {
    variables: { input: { ...targetOf(budget), period: budget.period, keepDaily: true } },
  });
  // A default binds each user or guest apart, so it has no use of its own.
  const used = (amount: string) => (scope === "EACH_USER" || scope === "EACH_GUEST" ? "" : `${amount} of `);
  const caps = [
    tokens !== null && used(budget.tokensUsed.toLocaleString()) + count(tokens, "token"),
    cost !== null && used(dollars(budget.costUsed)) + dollars(cost),
    PERIODS[budget.period].toLowerCase(),
  ];
  return (
    <li className="record">
      <div className="record-text">
        <strong className="truncate">{owner ? <Link href={ownerHref(owner)}>{owner}</Link> : LABELS[scope]}</strong>
        <p className="hint">{caps.filter(Boolean).join(" · ")}</p>
        <Warnings texts={budget.warnings} />
      </div>
      {budget.exceeded && (
        <span className="badge" data-tone="danger">
          Used up
        </span>
      )}
      <span className="hint">
        Starts anew: <Time value={budget.resetsAt} />
      </span>
      {scope in GUEST_SCOPES ? (
        <span className="hint">Set in [auth.guests]</span>
      ) : (
        <div className="buttons">
          <IconButton icon={Pencil} label="Edit budget" onClick={() => edit(budget)} />
          <DeleteButton
            label="Delete budget"
            consequence="This cap no longer holds. Other budgets still do."
            onDelete={() => remove()}
          />
        </div>
      )}
    </li>
  );
}

const withId = (budget: BudgetRowFragment) => ({ ...budget, id: keyOf(budget) });

const toDraft = (budget?: BudgetRowFragment): Record<"scope" | "owner" | "period" | "tokens" | "cost", string> => ({
  scope: budget?.scope ?? "EACH_USER",
  owner: budget?.owner ?? "",
  period: budget?.period ?? "MONTH",
  tokens: String(budget?.tokens ?? ""),
  cost: String(budget?.cost ?? ""),
});

function BudgetDialog({ budget, onClose }: { budget?: BudgetRowFragment; onClose: () => void }) {
  const [setBudget] = useMutation(SetBudgetDocument);
  const { draft, bind, form } = useEditor({
    noun: "budget",
    stored: budget && withId(budget),
    toDraft,
    async readLatest(id) {
      const { budgets } = await readFresh(BudgetsDocument, { first: MOST_BUDGETS });
      return budgets.map(withId).find((each) => each.id === id);
    },
    async write({ tokens, cost, ...values }) {
      if (!tokens && !cost) throw new Error("Give a cap in tokens, in dollars, or both.");
      const caps = { tokens: tokens ? Number(tokens) : null, cost: cost ? Number(cost) : null };
      const period = values.period === "DAY" ? "DAY" : "MONTH";
      await setBudget({ variables: { input: { ...targetOf(values), ...caps, period } } });
      return keyOf(values);
    },
    onClose,
  });

  return (
    <Dialog title={budget ? "Edit budget" : "Set a budget"} onClose={onClose}>
      <Form submitLabel="Save" {...form}>
        <div className="field-row">
          <Select label="For" options={asOptions(SCOPES)} disabled={!!budget} {...bind("scope")} />
          <Select label="Starts anew" options={asOptions(PERIODS)} disabled={!!budget} {...bind("period")} />
        </div>
        {draft.scope === "OWNER" && <TextField label="Owner" required disabled={!!budget} {...bind("owner")} />}
        <div className="field-row">
          <TextField label="Tokens" type="number" min={0} {...bind("tokens")} />
          <TextField label="US dollars" type="number" min={0} step="any" {...bind("cost")} />
        </div>
      </Form>
    </Dialog>
  );
}
