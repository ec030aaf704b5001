#pragma once

#include <string_view>

namespace trainback::debug {

inline constexpr std::string_view kPageStyle = R"css(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2230; --faint: #626c7e;
  --rule: #e2e5eb; --curve: #2563c9; --bad: #cf2e3c; --good: #1a7f4b; --code: #f0f2f5 }
@media (prefers-color-scheme: dark) { :root { --page: #12151b; --card: #1b2029; --ink: #e6e9ef;
  --faint: #98a2b3; --rule: #2d3442; --curve: #6ea8fe; --bad: #ff7580; --good: #56c98a;
  --code: #12151b } }
* { box-sizing: border-box }
body { margin: 0; background: var(--page); color: var(--ink); overflow-wrap: anywhere;
  font: 15px/1.5 system-ui, "Segoe UI", Roboto, "DejaVu Sans", sans-serif }
main { max-width: 1040px; margin: 0 auto; padding: 28px 20px 48px }
h1 { margin: 2px 0 4px; font-size: 26px; line-height: 1.25 }
h2 { margin: 0 0 10px; font-size: 12px; letter-spacing: .07em; text-transform: uppercase;
  color: var(--faint) }
p { margin: 0 0 8px }
header { margin-bottom: 20px }
.faint, figcaption, th, dt { color: var(--faint) }
.badge { display: inline-block; margin-right: 8px; padding: 0 9px; border: 1px solid;
  border-radius: 10px; font-size: 12px; font-weight: 600; color: var(--good) }
.badge.bad { color: var(--bad) }
section { flex: 1 1 380px; min-width: 0; margin-bottom: 16px; padding: 18px 20px;
  background: var(--card); border: 1px solid var(--rule); border-radius: 10px }
.row { display: flex; flex-wrap: wrap; column-gap: 16px }
code, pre, td { font: 13px/1.5 ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace }
pre { margin: 8px 0; padding: 10px 12px; background: var(--code); border-radius: 6px;
  white-space: pre-wrap }
pre.command { user-select: all }
dl { display: grid; grid-template-columns: auto 1fr; gap: 3px 16px; margin: 0 0 8px }
dt { overflow-wrap: normal }
dd { margin: 0 }
.scroll { overflow-x: auto }
table { width: 100%; border-collapse: collapse; white-space: nowrap }
th, td { padding: 4px 14px 4px 0; border-bottom: 1px solid var(--rule); text-align: left }
th { font-size: 12px; font-weight: 500 }
tr.bad { color: var(--bad) }
summary { cursor: pointer; color: var(--faint) }
figure { float: left; margin: 0 18px 0 0; width: 168px; font-size: 12px }
img { display: block; width: 168px; max-height: 336px; object-fit: contain; border-radius: 4px;
  image-rendering: pixelated }
#record { display: flow-root }
#record p { overflow: hidden }
svg { display: block; width: 100% }
svg text { fill: var(--faint); font-size: 12px }
svg .title { fill: var(--ink); font-size: 13px; font-weight: 600 }
.end { text-anchor: end }
.middle { text-anchor: middle }
path { fill: none; stroke-linecap: round; stroke-linejoin: round }
.grid { stroke: var(--rule) }
.axis { stroke: var(--faint) }
.curve { stroke: var(--curve); stroke-width: 1.5 }
.dots { stroke: var(--curve); stroke-width: 5 }
.range { stroke: var(--curve); stroke-width: 2.5; opacity: .25 }
.failure { stroke: var(--bad); stroke-width: 2 }
.fork { stroke: var(--faint); stroke-dasharray: 4 4 }
.onset { fill: var(--bad); opacity: .12 }
.snapshot { fill: var(--good); stroke: var(--card) }
.legend { margin: 4px 0 0; font-size: 12px; text-align: center; color: var(--faint) }
.legend b { margin: 0 4px 0 14px; color: var(--good) }
.legend b.bad { color: var(--bad) }
)css";

}  // namespace trainback::debug
