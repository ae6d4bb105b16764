const CONTROLS = "button, a";

function ignore(event: Event) {
  event.preventDefault();
  event.stopPropagation();
}

/** A double click or a held key would otherwise also press whatever has taken the first control's place. */
export function ignoreRepeatedGestures() {
  const isOn = ({ target }: Event, selector: string) => target instanceof Element && target.closest(selector);
  const isRepeat = (event: MouseEvent) => event.detail > 1 && !isOn(event, "[data-repeatable]");
  addEventListener("click", (event) => isRepeat(event) && isOn(event, CONTROLS) && ignore(event), true);
  addEventListener(
    "keydown",
    (event) => event.repeat && event.key === "Enter" && isOn(event, `${CONTROLS}, input`) && ignore(event),
    true,
  );
}
