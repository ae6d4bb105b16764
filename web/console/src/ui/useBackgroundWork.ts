import { askBeforeUnloadDuring } from "./kept";
import { show, type Toast } from "./toast";
import { useIsShown } from "./useIsShown";

/**
 * Returns a function that runs work which may outlast its view. If the view has gone by the end, a lasting toast gives
 * the outcome. Until then the browser asks before it reloads or closes the page, which would stop the work.
 */
export function useBackgroundWork() {
  const isShown = useIsShown();

  return async (work: () => Promise<Toast>) => {
    const outcome = await askBeforeUnloadDuring(work());
    if (!isShown.current) show({ ...outcome, lasting: true });
  };
}
