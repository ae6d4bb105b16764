import { useEffect, useRef } from "react";

/** Lets work that outlasts a component ask whether it is still on the page. */
export function useIsShown() {
  const isShown = useRef(false);
  useEffect(() => {
    isShown.current = true;
    return () => void (isShown.current = false);
  }, []);
  return isShown;
}
