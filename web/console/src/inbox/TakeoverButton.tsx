import { useMutation } from "@apollo/client/react";
import { Bot, Headset } from "lucide-react";

import { HandBackDocument, TakeOverDocument } from "@/api/generated";
import { useServesCustomers } from "@/shell/viewer";
import { Button } from "@/ui/Button";
import { Settling } from "@/ui/Settling";

interface Props {
  session: { id: string; takenOver: boolean };
  /** A phone then shows only its icon. */
  isCompact?: boolean;
}

export function TakeoverButton({ session: { id, takenOver }, isCompact = false }: Props) {
  const [takeOver] = useMutation(TakeOverDocument, { variables: { id } });
  const [handBack] = useMutation(HandBackDocument, { variables: { id } });
  if (!useServesCustomers()) return null;
  const label = takenOver ? "Hand back" : "Take over";
  return (
    <Settling subject={label}>
      <Button
        icon={takenOver ? Bot : Headset}
        aria-label={label}
        title={takenOver ? "Let the agents answer again" : "Stop the agents, and answer yourself"}
        onClick={() => (takenOver ? handBack() : takeOver())}
      >
        {isCompact ? <span className="wide-only">{label}</span> : label}
      </Button>
    </Settling>
  );
}
