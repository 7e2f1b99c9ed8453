/** The graph explorer, as the side panel and a main-area tab both show it. */

import { ReactWidget } from '@jupyterlab/ui-components';
import * as React from 'react';

import { stepFinding } from '../actions';
import { Explorer } from '../graph/explorer';
import { ZOOM_STEP } from '../graph/viewport';
import { Row } from '../kernel';
import { describe } from '../report';
import { Button, Icon, Prose, useSignal } from './parts';

export class GraphWidget extends ReactWidget {
  readonly explorer = new Explorer();

  /** `openInTab` is null where there is no tab to open. */
  constructor(private openInTab: (() => void) | null) {
    super();
    this.addClass('tfcheck-graph-widget');
  }

  render(): React.ReactElement {
    return <Graph explorer={this.explorer} openInTab={this.openInTab} />;
  }
}

function Graph(props: { explorer: Explorer; openInTab: (() => void) | null }): React.ReactElement {
  const { explorer, openInTab } = props;
  const { viewport, view, saved, reports } = explorer;
  const root = React.useRef<HTMLDivElement>(null);
  const stage = React.useCallback((node: HTMLElement | null) => node?.prepend(viewport.node), []);
  useSignal(explorer.changed);
  React.useEffect(() => {
    // Lumino does not tell a widget that a sidebar or an accordion around it has closed.
    const sizes = new ResizeObserver(([{ contentRect }]) =>
      explorer.setVisible(contentRect.width > 0 && contentRect.height > 0),
    );
    sizes.observe(root.current!);
    return () => {
      sizes.disconnect();
      explorer.setVisible(false);
    };
  }, []);
  const hasGraph = Boolean(view ?? saved);
  const hasFindings = reports?.entries.some(entry => entry.report.findings.length);
  return (
    <div ref={root} className="tfcheck tfcheck-graph" role="region" aria-label="Graph explorer">
      {hasGraph && (
        <div className="tfcheck-toolbar">
          <div className="tfcheck-controls">
            <TraceMenu explorer={explorer} />
            <Button label="Export SVG" icon="download" onClick={() => explorer.exportSvg()} />
            {openInTab && <Button label="Open in a tab" icon="tab" onClick={openInTab} />}
          </div>
          <div className="tfcheck-controls">
            <SearchBox explorer={explorer} />
            {([-1, 1] as const).map(step => (
              <Button
                key={step}
                label={step < 0 ? 'Previous finding' : 'Next finding'}
                icon={step < 0 ? 'previous' : 'next'}
                disabled={!hasFindings}
                onClick={() => reports && stepFinding(reports, step)}
              />
            ))}
          </div>
        </div>
      )}
      <div className="tfcheck-stage" ref={stage} aria-busy={explorer.waiting > 0}>
        {hasGraph ? (
          <div className="tfcheck-zoom">
            <Button label="Zoom in" icon="zoomIn" onClick={() => viewport.zoom(ZOOM_STEP)} />
            <Button label="Zoom out" icon="zoomOut" onClick={() => viewport.zoom(1 / ZOOM_STEP)} />
            <Button label="Fit" icon="fit" onClick={() => viewport.fit()} />
            {view && (
              <Button
                label="Fold as at first"
                icon="reset"
                onClick={() => explorer.chooseTrace()}
              />
            )}
          </div>
        ) : (
          <div className="tfcheck-blank tfcheck-quiet">
            {explorer.entry ? 'This check saw no graph.' : 'A checked cell’s graph shows here.'}
          </div>
        )}
      </div>
      <NodeDetails explorer={explorer} />
      {hasGraph && (!explorer.details || explorer.problem) && (
        <div className="tfcheck-status tfcheck-quiet" role="status">
          <Prose text={status(explorer)} />
        </div>
      )}
    </div>
  );
}

function status(explorer: Explorer): string {
  if (!explorer.run) {
    return explorer.problem ?? 'This is the saved picture. Run the cell to explore it.';
  }
  const idle = 'Click to inspect. Double-click to open or fold.';
  return explorer.problem ?? (explorer.waiting ? 'Waiting for the kernel…' : idle);
}

function TraceMenu({ explorer }: { explorer: Explorer }): React.ReactElement {
  const { view, saved } = explorer;
  const pictures = explorer.entry?.pictures ?? [];
  const choose = (n: number) => (view ? explorer.chooseTrace(n) : explorer.showSaved(pictures[n]));
  return (
    <select
      aria-label="Function and trace"
      value={view?.trace ?? pictures.findIndex(picture => picture === saved)}
      onChange={event => void choose(Number(event.target.value))}
    >
      {(view?.traces ?? pictures.map(picture => picture.title)).map((label, n) => (
        <option key={n} value={n}>
          {label}
        </option>
      ))}
    </select>
  );
}

function SearchBox({ explorer }: { explorer: Explorer }): React.ReactElement {
  const input = React.useRef<HTMLInputElement>(null);
  React.useEffect(() => {
    const focus = () => input.current?.select();
    explorer.searchRequested.connect(focus);
    return () => void explorer.searchRequested.disconnect(focus);
  }, []);
  const { search } = explorer;
  return (
    <div className="tfcheck-search">
      <input
        ref={input}
        type="search"
        aria-label="Search by op or name"
        placeholder="Search by op or name"
        title="Enter goes to the next match, and Shift+Enter to the previous one"
        disabled={!explorer.view}
        onChange={() => explorer.clearSearch()}
        onKeyDown={event => {
          if (event.key === 'Enter') {
            void explorer.find(event.currentTarget.value, event.shiftKey ? -1 : 1);
          }
        }}
      />
      <span className="tfcheck-quiet" aria-live="polite">
        {search && (search.total ? `${search.at + 1} of ${search.total}` : 'No match')}
      </span>
    </div>
  );
}

function Rows({ rows }: { rows: Row[] }): React.ReactElement {
  return (
    <dl>
      {rows.map(({ name, value, good }) => (
        <React.Fragment key={name}>
          <dt className="tfcheck-quiet">{name}</dt>
          <dd aria-label={name} className={good ? 'tfcheck-clean' : 'tfcheck-error'}>
            {good !== null && <Icon name={good ? 'clean' : 'close'} />}
            {value}
          </dd>
        </React.Fragment>
      ))}
    </dl>
  );
}

function NodeDetails({ explorer }: { explorer: Explorer }): React.ReactElement | null {
  const { selected, details } = explorer;
  if (!selected || !details) {
    return null;
  }
  const location = details.place?.location;
  return (
    <section className="tfcheck-details tfcheck-stack" aria-label="Node details">
      <div className="tfcheck-controls">
        <b>{details.title}</b>
        {selected.state !== 'op' && (
          <Button
            label={selected.state === 'open' ? 'Fold' : 'Open'}
            onClick={() => explorer.toggle()}
          />
        )}
        {selected.state === 'op' && selected.parent && (
          <Button label="Fold its frame" onClick={() => explorer.foldAround()} />
        )}
        <Button label="Close the details" icon="close" onClick={() => explorer.select(null)} />
      </div>
      {location && (
        <div>
          <button
            type="button"
            className="tfcheck-link"
            disabled={location.cell === null}
            onClick={() => void explorer.goToLine()}
          >
            {describe(location)}
          </button>
          <div className="tfcheck-quote">{location.excerpt.trim()}</div>
        </div>
      )}
      <Rows rows={details.rows} />
      {details.attributes.length > 0 && (
        <>
          <b>Attributes</b>
          <Rows rows={details.attributes} />
        </>
      )}
      {details.note && <div className="tfcheck-quiet">{details.note}</div>}
    </section>
  );
}
