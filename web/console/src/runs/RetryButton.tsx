import { useMutation } from "@apollo/client/react";
import { RotateCw } from "lucide-react";

import { RetryRunDocument } from "@/api/generated";
import { Button } from "@/ui/Button";

export function RetryButton({ runId }: { runId: string }) {
  const [retry] = useMutation(RetryRunDocument, { variables: { id: runId } });
  return (
    <Button icon={RotateCw} onClick={() => retry()}>
      Retry
    </Button>
  );
}
