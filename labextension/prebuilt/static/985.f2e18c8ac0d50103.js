"use strict";(self.rspackChunktfdebug_ext=self.rspackChunktfdebug_ext||[]).push([[985],{475(e,t,c){var o=c(601),r=c.n(o),n=c(314),i=(c.n(n))()(r());i.push([e.id,`/* What the report looks like anywhere. Colours come from the theme. */

.tfcheck {
  color: var(--jp-ui-font-color1);
  font-family: var(--jp-ui-font-family);
  font-size: var(--jp-ui-font-size1);
  line-height: 1.45;
  overflow-wrap: anywhere;
}

.tfcheck,
.tfcheck * {
  box-sizing: border-box;
}

body {
  --tfcheck-error: #c62f2f;
  --tfcheck-warning: #a35f00;
  --tfcheck-info: #2b6cb0;
  --tfcheck-clean: #237a3b;
  --tfcheck-tint: rgb(127 127 127 / 9%);
  --tfcheck-picture: none;
}

/* A picture is drawn for white paper. This darkens it and keeps its hues. */
body[data-jp-theme-light='false'] {
  --tfcheck-error: #ff7b72;
  --tfcheck-warning: #e3b341;
  --tfcheck-info: #79b8ff;
  --tfcheck-clean: #56d364;
  --tfcheck-tint: rgb(127 127 127 / 14%);
  --tfcheck-picture: invert(0.93) hue-rotate(180deg);
}

.tfcheck-error {
  --tfcheck-accent: var(--tfcheck-error);
}

.tfcheck-warning,
.tfcheck-review {
  --tfcheck-accent: var(--tfcheck-warning);
}

.tfcheck-info {
  --tfcheck-accent: var(--tfcheck-info);
}

.tfcheck-clean,
.tfcheck-safe {
  --tfcheck-accent: var(--tfcheck-clean);
}

.tfcheck-stack {
  display: flex;
  flex-direction: column;
  gap: 8px;
  min-width: 0;
}

.tfcheck-row {
  display: flex;
  flex-wrap: wrap;
  align-items: center;
  gap: 2px 8px;
}

.tfcheck-row:has(> .tfcheck-button) {
  gap: 6px;
}

.tfcheck-row:empty {
  display: none;
}

.tfcheck-quiet {
  color: var(--jp-ui-font-color2);
  font-size: 12px;
}

.tfcheck b {
  font-weight: 600;
}

.tfcheck code {
  padding: 0 3px;
  border-radius: 3px;
  background: var(--tfcheck-tint);
  font-family: var(--jp-code-font-family);
  font-size: 0.92em;
  line-height: inherit;
}

.tfcheck summary {
  width: fit-content;
  cursor: pointer;
}

.tfcheck-icon {
  flex: none;
  width: 16px;
  height: 16px;
  fill: none;
  stroke: currentcolor;
  stroke-width: 1.4;
  stroke-linecap: round;
  stroke-linejoin: round;
}

.tfcheck-heading {
  display: flex;
  gap: 7px;
}

.tfcheck-heading > .tfcheck-icon,
.tfcheck-banner > .tfcheck-icon {
  margin-top: 2px;
  color: var(--tfcheck-accent);
}

.tfcheck-tag {
  color: var(--tfcheck-accent);
  font-size: 12px;
}

.tfcheck-pill {
  padding: 0 7px;
  border-radius: 9px;
  background: color-mix(in srgb, currentcolor 13%, transparent);
  color: var(--tfcheck-accent, var(--jp-ui-font-color2));
  font-size: 11px;
  line-height: 17px;
  display: inline-block;
  white-space: nowrap;
}

/* Controls */

.tfcheck button {
  border: 0;
  color: inherit;
  background: none;
  font: inherit;
  text-align: left;
  cursor: pointer;
}

.tfcheck button:disabled {
  cursor: default;
  opacity: 0.45;
}

.tfcheck :is(button, summary, select, input):focus-visible {
  outline: 2px solid var(--jp-brand-color1);
  outline-offset: -1px;
}

.tfcheck .tfcheck-button {
  padding: 3px 10px;
  border: 1px solid var(--jp-border-color1);
  border-radius: 4px;
  background: var(--jp-layout-color1);
  font-size: 12px;
}

.tfcheck :is(.tfcheck-button, .tfcheck-tool):hover:enabled {
  background: var(--jp-layout-color2);
}

.tfcheck .tfcheck-primary {
  border-color: transparent;
  background: var(--md-blue-700, #1976d2);
  color: #fff;
  font-weight: 600;
}

.tfcheck .tfcheck-primary:hover:enabled {
  background: var(--md-blue-800, #1565c0);
}

.tfcheck button.tfcheck-primary:focus-visible {
  outline-offset: 1px;
}

.tfcheck .tfcheck-tool {
  display: grid;
  flex: none;
  place-items: center;
  width: 24px;
  height: 24px;
  padding: 0;
  border-radius: 4px;
}

.tfcheck .tfcheck-link {
  padding: 0;
  color: var(--jp-content-link-color);
  font-size: 12px;
}

.tfcheck .tfcheck-link:hover:enabled {
  text-decoration: underline;
}

/* Code */

.tfcheck-code,
.tfcheck-quote {
  font-family: var(--jp-code-font-family);
  font-size: 12px;
  white-space: pre-wrap;
}

.tfcheck-code {
  padding: 4px 0;
  border-radius: 4px;
  background: var(--tfcheck-tint);
}

.tfcheck-excerpt,
.tfcheck-line {
  display: flex;
  gap: 8px;
  padding-inline: 8px;
}

.tfcheck-excerpt > .tfcheck-quiet,
.tfcheck-sign {
  flex: none;
  user-select: none;
}

.tfcheck-quote,
.tfcheck-same,
.tfcheck-gap {
  color: var(--jp-ui-font-color2);
}

.tfcheck-added {
  background: rgb(46 160 67 / 20%);
}

.tfcheck-removed {
  background: rgb(248 81 73 / 18%);
}

.tfcheck-underline {
  text-decoration: underline wavy var(--tfcheck-accent) 1px;
  text-decoration-skip-ink: none;
  text-underline-offset: 2px;
}

.cm-editor .cm-line.tfcheck-spot {
  background: color-mix(in srgb, var(--jp-brand-color1) 14%, transparent);
}

.tfcheck-hover {
  max-width: 420px;
  padding: 6px 10px;
  background: var(--jp-layout-color1);
  box-shadow: var(--jp-elevation-z4);
}

/* Blocks */

.tfcheck-banner {
  position: relative;
  display: flex;
  gap: 7px;
  padding: 8px 30px 8px 10px;
  border-radius: 4px;
  background: color-mix(in srgb, var(--tfcheck-accent) 11%, transparent);
}

.tfcheck-banner .tfcheck-tool {
  position: absolute;
  top: 5px;
  right: 4px;
}

.tfcheck-banner .tfcheck-row:not(:has(.tfcheck-button)) {
  display: contents;
}

.tfcheck-shapes {
  overflow-x: auto;
}

.tfcheck-shapes :is(th, td) {
  padding: 1px 6px;
  font-weight: normal;
  text-align: left;
  vertical-align: top;
}

.tfcheck-shapes .tfcheck-size {
  padding-inline: 3px;
  text-align: right;
  white-space: nowrap;
}

.tfcheck-shapes mark {
  padding-inline: 2px;
  border-radius: 2px;
  background: var(--tfcheck-error);
  color: var(--jp-layout-color1);
  font-weight: bold;
}

.tfcheck-plan,
.tfcheck-story {
  margin: 0;
  padding-left: 20px;
}

.tfcheck-story li + li {
  margin-top: 4px;
}

.tfcheck-fix,
.tfcheck-no-fix {
  padding: 7px 10px;
  border: 1px solid var(--jp-border-color2);
  border-radius: 6px;
}

.tfcheck-fix > .tfcheck-stack {
  gap: 6px;
  padding: 4px 0 3px;
}

.tfcheck-dialog {
  width: 640px;
  max-width: 100%;
}

/* Under a cell */

.tfcheck-output {
  max-width: 960px;
  padding: 6px 4px 8px;
}

.tfcheck-finding {
  padding: 2px 0 2px 12px;
  border-left: 3px solid var(--tfcheck-accent);
}

.tfcheck-finding .tfcheck-message {
  font-size: 14px;
}

/* A small graph stands beside the fixes, and a large one below them. */
.tfcheck-columns {
  display: flex;
  flex-wrap: wrap;
  align-items: flex-start;
  gap: 8px 16px;
}

.tfcheck-columns > details {
  max-width: 100%;
}

.tfcheck-columns > .tfcheck-stack {
  flex: 1 1 440px;
}

/* A wide picture scrolls, since its words could not be read if it shrank. */
.tfcheck-picture {
  margin-top: 6px;
  overflow: auto;
}

.tfcheck-picture > div {
  position: relative;
}

.tfcheck-picture img {
  display: block;
  width: 100%;
  filter: var(--tfcheck-picture);
}

.tfcheck-spots,
.tfcheck-spots > svg {
  position: absolute;
  inset: 0;
  width: 100%;
  height: 100%;
  cursor: zoom-in;
}

.tfcheck-spots svg * {
  fill: none;
  stroke: none;
  outline: none;
}

.tfcheck-spots [role='button'] > * {
  fill: transparent;
  cursor: pointer;
}

.tfcheck-spots [role='button']:is(:hover, :focus-visible) > :first-child {
  stroke: var(--jp-brand-color1);
  stroke-width: 2;
  stroke-dasharray: none;
}

.jp-OutputArea-child:has(> .tfcheck-nothing) {
  display: none;
}
`,""]),c.d(t,{},{A:i})},770(e,t,c){var o=c(601),r=c.n(o),n=c(314),i=(c.n(n))()(r());i.push([e.id,`/* The graph explorer. */

.tfcheck-graph-widget {
  min-height: 290px;
  background: var(--jp-layout-color1);
}

.tfcheck-graph {
  display: flex;
  flex-direction: column;
  height: 100%;
}

.tfcheck-toolbar {
  display: flex;
  flex-wrap: wrap;
  gap: 4px 8px;
  padding: 6px 8px;
  border-bottom: 1px solid var(--jp-border-color2);
}

.tfcheck-controls {
  display: flex;
  align-items: center;
  gap: 4px;
  min-width: 0;
}

.tfcheck-toolbar > .tfcheck-controls {
  flex: 1 1 220px;
}

.tfcheck-controls > :first-child {
  flex: 1;
  min-width: 0;
}

.tfcheck-toolbar :is(select, input) {
  width: 100%;
  height: 24px;
  padding: 0 6px;
  border: 1px solid var(--jp-border-color1);
  border-radius: 4px;
  background: var(--jp-layout-color1);
  color: inherit;
  font: inherit;
  font-size: 12px;
  text-overflow: ellipsis;
}

.tfcheck-toolbar :is(select, input):disabled {
  opacity: 0.5;
}

.tfcheck-toolbar .tfcheck-grouping {
  flex: none;
  width: auto;
  padding: 0 2px;
}

.tfcheck-search {
  display: flex;
  align-items: center;
  white-space: nowrap;
}

.tfcheck-search > span:not(:empty) {
  padding-left: 6px;
}

.tfcheck-stage {
  position: relative;
  flex: 1;
  min-height: 70px;
}

.tfcheck-canvas {
  position: absolute;
  inset: 0;
  overflow: clip;
  background: #fff;
  filter: var(--tfcheck-picture);
  cursor: grab;
  touch-action: none;
  user-select: none;
}

.tfcheck-canvas:empty {
  display: none;
}

.tfcheck-canvas:active {
  cursor: grabbing;
}

.tfcheck-canvas:focus-visible {
  outline: 2px solid #1976d2;
  outline-offset: -2px;
}

.tfcheck-canvas > svg {
  position: absolute;
  transform-origin: 0 0;
}

.tfcheck-canvas [role='button'] {
  outline: none;
  cursor: pointer;
}

.tfcheck-canvas [role='button']:hover > :first-child {
  stroke-width: 2;
}

.tfcheck-canvas [aria-current] {
  outline: 2px solid #1976d2;
  outline-offset: 2px;
}

.tfcheck-canvas [role='button']:focus-visible {
  outline: 2px dashed #1976d2;
  outline-offset: 2px;
}

.tfcheck-zoom {
  position: absolute;
  right: 8px;
  bottom: 8px;
  display: flex;
  border: 1px solid var(--jp-border-color2);
  border-radius: 5px;
  background: var(--jp-layout-color1);
}

.tfcheck-blank {
  display: grid;
  place-items: center;
  height: 100%;
  padding: 16px;
  text-align: center;
}

.tfcheck-details {
  flex: none;
  gap: 4px;
  max-height: clamp(64px, 100% - 300px, 42%);
  padding: 6px 8px 8px 10px;
  overflow-y: auto;
  border-top: 1px solid var(--jp-border-color2);
  font-size: 12px;
}

.tfcheck-details > * {
  flex: none;
}

.tfcheck-details dl {
  display: grid;
  grid-template-columns: fit-content(45%) 1fr;
  gap: 1px 12px;
  margin: 0;
}

.tfcheck-details dt {
  min-width: 52px;
}

.tfcheck-details dd {
  display: flex;
  gap: 4px;
  margin: 0;
}

.tfcheck-details dd > .tfcheck-icon {
  color: var(--tfcheck-accent);
}

.tfcheck-status {
  display: grid;
  justify-items: start;
  gap: 3px;
  padding: 3px 10px;
  border-top: 1px solid var(--jp-border-color2);
  font-size: 11px;
}
`,""]),c.d(t,{},{A:i})},724(e,t,c){var o=c(601),r=c.n(o),n=c(314),i=(c.n(n))()(r());i.push([e.id,`/* The side panel's list of findings. */

/* A statement's box has to fit in the graph. */
.tfcheck-panel {
  --jp-sidebar-min-width: 320px;
}

.tfcheck-findings-widget {
  min-height: 90px;
  overflow-y: auto;
}

.tfcheck-findings > .tfcheck-banner {
  margin: 8px;
}

.tfcheck-findings > .tfcheck-last-fix {
  padding: 6px 10px;
  border-bottom: 1px solid var(--jp-border-color2);
}

/* What a click did stays in sight, wherever in the list the click was. */
.tfcheck-findings > .tfcheck-banner[role='status'] {
  position: sticky;
  z-index: 1;
  top: 0;
  max-height: 30vh;
  margin: 0;
  overflow-y: auto;
  border-bottom: 1px solid var(--jp-border-color2);
  border-radius: 0;
  background: color-mix(in srgb, var(--tfcheck-accent) 11%, var(--jp-layout-color1));
  font-size: 12px;
}

.tfcheck-welcome {
  padding: 20px 16px;
}

.tfcheck-welcome > .tfcheck-icon {
  width: 32px;
  height: 32px;
  color: var(--jp-brand-color1);
  stroke-width: 1.1;
}

.tfcheck-welcome .tfcheck-code {
  padding: 6px 8px;
  user-select: all;
}

.tfcheck-cell {
  border-bottom: 1px solid var(--jp-border-color2);
}

.tfcheck .tfcheck-cell-title {
  width: 100%;
  padding: 5px 10px;
  background: var(--tfcheck-tint);
  font-size: 12px;
}

.tfcheck-number {
  font-family: var(--jp-code-font-family);
  font-weight: 600;
}

.tfcheck-item {
  width: 100%;
  padding: 7px 10px;
}

.tfcheck :is(.tfcheck-item, .tfcheck-cell-title):hover {
  background: var(--jp-layout-color2);
}

.tfcheck-selected {
  box-shadow: inset 3px 0 var(--tfcheck-accent);
}

.tfcheck .tfcheck-selected .tfcheck-item:hover {
  background: none;
}

.tfcheck-selected .tfcheck-message {
  font-weight: 600;
}

.tfcheck-body {
  padding: 0 10px 10px 13px;
  font-size: 12px;
}

.tfcheck-body .tfcheck-code,
.tfcheck-body .tfcheck-quote {
  font-size: 11px;
}

/* The editor beside the panel shows the lines around a change. */
.tfcheck-body :is(.tfcheck-same, .tfcheck-indent) {
  display: none;
}

.tfcheck-cell-foot {
  padding: 8px 10px;
}

.jp-SideBar .lm-TabBar-tab[data-id='tfcheck-panel'] {
  gap: 6px;
}

.tfcheck-cell > .tfcheck-banner {
  margin: 4px 8px 8px;
}
`,""]),c.d(t,{},{A:i})},430(e,t,c){var o=c(601),r=c.n(o),n=c(314),i=(c.n(n))()(r());i.push([e.id,`/* A call's values: at the ends of lines, and in the side panel. */

/* They take no room, lest the code have to scroll. */
.cm-line:has(.tfcheck-inline) {
  position: relative;
  overflow-x: clip;
}

.tfcheck-inline {
  position: absolute;
  margin-left: 2ch;
  padding: 0 5px;
  border-radius: 3px;
  background: color-mix(in srgb, var(--tfcheck-info) 11%, transparent);
  color: var(--tfcheck-info);
  cursor: pointer;
  font-family: var(--jp-ui-font-family);
  font-size: 11.5px;
  line-height: 16px;
  white-space: nowrap;
}

.tfcheck-inline-bad {
  background: color-mix(in srgb, var(--tfcheck-error) 13%, transparent);
  color: var(--tfcheck-error);
  font-weight: 600;
}

.tfcheck-values-widget {
  min-height: 120px;
  overflow-y: auto;
}

.tfcheck-values {
  font-size: 12px;
}

.tfcheck-values-choices {
  position: sticky;
  z-index: 1;
  top: 0;
  padding: 6px 10px;
  background: var(--jp-layout-color1);
}

.tfcheck-values :is(select, input) {
  max-width: 100%;
  padding: 2px;
  border: 1px solid var(--jp-border-color1);
  border-radius: 3px;
  background: var(--jp-layout-color1);
  color: inherit;
  font: inherit;
}

.tfcheck-values input {
  width: 5em;
}

.tfcheck-values-notes {
  padding: 0 10px;
}

.tfcheck-values table {
  width: 100%;
  border-collapse: collapse;
}

.tfcheck-values table[aria-busy='true'] {
  cursor: progress;
}

.tfcheck-values tr {
  scroll-margin-top: 70px;
}

.tfcheck-values tr[title] {
  border-top: 1px solid var(--jp-border-color2);
  cursor: pointer;
}

.tfcheck-values :is(tr[title]:hover, .tfcheck-value-open) {
  background: var(--tfcheck-tint);
}

.tfcheck-values td {
  padding: 3px 8px;
  vertical-align: top;
}

.tfcheck-values tr[title] td:first-child {
  padding-right: 0;
  white-space: nowrap;
}

.tfcheck-values td:nth-child(2) {
  min-width: 9em;
}

.tfcheck-values td button {
  padding: 0;
  font-family: var(--jp-code-font-family);
  font-weight: 600;
}

.tfcheck-value-bad {
  color: var(--tfcheck-error);
}

.tfcheck-histogram {
  display: flex;
  height: 48px;
  align-items: flex-end;
  border-bottom: 1px solid var(--jp-border-color1);
  gap: 1px;
}

.tfcheck-histogram div {
  flex: 1;
  background: var(--tfcheck-info);
}

.tfcheck-ends {
  display: flex;
  justify-content: space-between;
}

.tfcheck-heat {
  display: grid;
  border: 1px solid var(--jp-border-color2);
  font-size: 11px;
  text-align: center;
}

.tfcheck-heat-small div {
  height: 7px;
}

.tfcheck-heat-small div:first-child:nth-last-child(-n + 32),
.tfcheck-heat-small div:first-child:nth-last-child(-n + 32) ~ div {
  min-height: 14px;
}

.tfcheck-heat-bad {
  color: var(--jp-layout-color0);
}
`,""]),c.d(t,{},{A:i})},314(e){e.exports=function(e){var t=[];return t.toString=function(){return this.map(function(t){var c="",o=void 0!==t[5];return t[4]&&(c+="@supports (".concat(t[4],") {")),t[2]&&(c+="@media ".concat(t[2]," {")),o&&(c+="@layer".concat(t[5].length>0?" ".concat(t[5]):""," {")),c+=e(t),o&&(c+="}"),t[2]&&(c+="}"),t[4]&&(c+="}"),c}).join("")},t.i=function(e,c,o,r,n){"string"==typeof e&&(e=[[null,e,void 0]]);var i={};if(o)for(var a=0;a<this.length;a++){var l=this[a][0];null!=l&&(i[l]=!0)}for(var p=0;p<e.length;p++){var s=[].concat(e[p]);o&&i[s[0]]||(void 0!==n&&(void 0===s[5]||(s[1]="@layer".concat(s[5].length>0?" ".concat(s[5]):""," {").concat(s[1],"}")),s[5]=n),c&&(s[2]&&(s[1]="@media ".concat(s[2]," {").concat(s[1],"}")),s[2]=c),r&&(s[4]?(s[1]="@supports (".concat(s[4],") {").concat(s[1],"}"),s[4]=r):s[4]="".concat(r)),t.push(s))}},t}},601(e){e.exports=function(e){return e[1]}},72(e){var t=[];function c(e){for(var c=-1,o=0;o<t.length;o++)if(t[o].identifier===e){c=o;break}return c}function o(e,o){for(var r={},n=[],i=0;i<e.length;i++){var a=e[i],l=o.base?a[0]+o.base:a[0],p=r[l]||0,s="".concat(l," ").concat(p);r[l]=p+1;var f=c(s),h={css:a[1],media:a[2],sourceMap:a[3],supports:a[4],layer:a[5]};if(-1!==f)t[f].references++,t[f].updater(h);else{var d=function(e,t){var c=t.domAPI(t);return c.update(e),function(t){t?(t.css!==e.css||t.media!==e.media||t.sourceMap!==e.sourceMap||t.supports!==e.supports||t.layer!==e.layer)&&c.update(e=t):c.remove()}}(h,o);o.byIndex=i,t.splice(i,0,{identifier:s,updater:d,references:1})}n.push(s)}return n}e.exports=function(e,r){var n=o(e=e||[],r=r||{});return function(e){e=e||[];for(var i=0;i<n.length;i++){var a=c(n[i]);t[a].references--}for(var l=o(e,r),p=0;p<n.length;p++){var s=c(n[p]);0===t[s].references&&(t[s].updater(),t.splice(s,1))}n=l}}},659(e){var t={};e.exports=function(e,c){var o=function(e){if(void 0===t[e]){var c=document.querySelector(e);if(window.HTMLIFrameElement&&c instanceof window.HTMLIFrameElement)try{c=c.contentDocument.head}catch(e){c=null}t[e]=c}return t[e]}(e);if(!o)throw Error("Couldn't find a style target. This probably means that the value for the 'insert' parameter is invalid.");o.appendChild(c)}},540(e){e.exports=function(e){var t=document.createElement("style");return e.setAttributes(t,e.attributes),e.insert(t,e.options),t}},56(e,t,c){e.exports=function(e){var t=c.nc;t&&e.setAttribute("nonce",t)}},206(e){e.exports=function(e){if("u"<typeof document)return{update:function(){},remove:function(){}};var t=e.insertStyleElement(e);return{update:function(c){var o,r,n;o="",c.supports&&(o+="@supports (".concat(c.supports,") {")),c.media&&(o+="@media ".concat(c.media," {")),(r=void 0!==c.layer)&&(o+="@layer".concat(c.layer.length>0?" ".concat(c.layer):""," {")),o+=c.css,r&&(o+="}"),c.media&&(o+="}"),c.supports&&(o+="}"),(n=c.sourceMap)&&"u">typeof btoa&&(o+="\n/*# sourceMappingURL=data:application/json;base64,".concat(btoa(unescape(encodeURIComponent(JSON.stringify(n))))," */")),e.styleTagTransform(o,t,e.options)},remove:function(){var e;null===(e=t).parentNode||e.parentNode.removeChild(e)}}}},113(e){e.exports=function(e,t){if(t.styleSheet)t.styleSheet.cssText=e;else{for(;t.firstChild;)t.removeChild(t.firstChild);t.appendChild(document.createTextNode(e))}}},432(e,t,c){var o=c(72),r=c.n(o),n=c(206),i=c.n(n),a=c(659),l=c.n(a),p=c(56),s=c.n(p),f=c(540),h=c.n(f),d=c(113),k=c.n(d),u=c(475),x={};x.styleTagTransform=k(),x.setAttributes=s(),x.insert=l().bind(null,"head"),x.domAPI=i(),x.insertStyleElement=h(),r()(u.A,x),u.A&&u.A.locals&&u.A.locals;var g=c(724),b={};b.styleTagTransform=k(),b.setAttributes=s(),b.insert=l().bind(null,"head"),b.domAPI=i(),b.insertStyleElement=h(),r()(g.A,b),g.A&&g.A.locals&&g.A.locals;var v=c(770),m={};m.styleTagTransform=k(),m.setAttributes=s(),m.insert=l().bind(null,"head"),m.domAPI=i(),m.insertStyleElement=h(),r()(v.A,m),v.A&&v.A.locals&&v.A.locals;var y=c(430),w={};w.styleTagTransform=k(),w.setAttributes=s(),w.insert=l().bind(null,"head"),w.domAPI=i(),w.insertStyleElement=h(),r()(y.A,w),y.A&&y.A.locals&&y.A.locals}}]);