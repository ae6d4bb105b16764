import { useMutation } from "@apollo/client/react";
import { RotateCw } from "lucide-react";

import { RetryRunDocument } from "@/api/generated";
import { useIsStaff } from "@/shell/viewer";
import { Button } from "@/ui/Button";

export function RetryButton({ runId }: { runId: string }) {
  const [retry] = useMutation(RetryRunDocument, { variables: { id: runId } });
  if (useIsStaff()) return null;
  return (
    <Button icon={RotateCw} onClick={() => retry()}>
      Retry
    </Button>
  );
}
