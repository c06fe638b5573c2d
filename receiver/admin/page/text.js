// Elements and figures. Strings only ever become text nodes, so a tag or a record cannot be markup.

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

export const count = (number) => number.toLocaleString("en");
export const rate = (number) => compact.format(number);
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${digits.format(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds) {
  const whole = Math.floor(seconds);
  const two = (large, largeUnit, small, smallUnit) =>
    `${Math.floor(large)} ${largeUnit}` + (small >= 1 ? ` ${Math.floor(small)} ${smallUnit}` : "");
  if (seconds < 10) return `${Number(Math.max(seconds, 0).toFixed(1))} s`;
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return two(whole / 60, "min", whole % 60, "s");
  if (whole < 86400) return two(whole / 3600, "h", (whole % 3600) / 60, "min");
  return two(whole / 86400, "d", (whole % 86400) / 3600, "h");
}
