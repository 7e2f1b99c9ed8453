/** The graph explorer, as the side panel and a main-area tab both show it. */

import { ReactWidget } from '@jupyterlab/ui-components';
import * as React from 'react';

import { runUpTo } from '../actions';
import { Explorer } from '../graph/explorer';
import { ZOOM_STEP } from '../graph/viewport';
import { Row } from '../kernel';
import { describe, Picture } from '../report';
import { Button, Icon, Prose, useSignal } from './parts';

export class GraphWidget extends ReactWidget {
  readonly explorer = new Explorer();

  /** `openInTab` is null where there is no tab to open. */
  constructor(private openInTab: (() => void) | null) {
    super();
    this.addClass('tfcheck-graph-widget');
  }

  /** A closed tab is gone, or it would come back after a reload. */
  close(): void {
    this.explorer.follow(null);
    this.dispose();
  }

  render(): React.ReactElement {
    return <Graph explorer={this.explorer} openInTab={this.openInTab} />;
  }
}

function Graph(props: { explorer: Explorer; openInTab: (() => void) | null }): React.ReactElement {
  const { explorer, openInTab } = props;
  const { viewport, view, saved, reports, entry } = explorer;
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
            <select
              aria-label="Group by"
              title="Group the ops by your statements, or by their name scopes"
              className="tfcheck-grouping"
              disabled={!view}
              value={explorer.grouping}
              onChange={() => void explorer.toggleGrouping()}
            >
              <option value="statement">Statements</option>
              <option value="scope">Name scopes</option>
            </select>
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
          {!explorer.run && reports && entry && (
            <Button
              label="Run up to this cell"
              disabled={reports.busy}
              onClick={() => runUpTo(reports, reports.checkedCell(entry).id)}
            />
          )}
        </div>
      )}
    </div>
  );
}

function status(explorer: Explorer): string {
  if (!explorer.run) {
    const saved =
      'This is the saved picture. To open its boxes, this kernel has to run the cell and those ' +
      'above it, which builds their models afresh.';
    return explorer.problem ?? saved;
  }
  const idle = 'Click to inspect, double-click to open or fold.';
  return explorer.problem ?? (explorer.waiting ? 'Waiting for the kernel…' : idle);
}

/** One graph may have a picture for each of its findings. */
function savedLabel(picture: Picture, _: number, all: Picture[]): string {
  const isShared = all.some(other => other !== picture && other.title === picture.title);
  return isShared ? `${picture.title}, finding ${picture.findings[0] + 1}` : picture.title;
}

function TraceMenu({ explorer }: { explorer: Explorer }): React.ReactElement {
  const { view, saved } = explorer;
  const pictures = explorer.entry?.pictures ?? [];
  const choose = (n: number) => (view ? explorer.chooseTrace(n) : explorer.showSaved(pictures[n]));
  return (
    <select
      aria-label="Function and trace"
      value={(view && explorer.trace) ?? pictures.findIndex(picture => picture === saved)}
      onChange={event => void choose(Number(event.target.value))}
    >
      {(view?.traces ?? pictures.map(savedLabel)).map((label, n) => (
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
  const total = search?.matches.length ?? 0;
  return (
    <div className="tfcheck-search">
      <input
        ref={input}
        type="search"
        aria-label="Search the graph"
        placeholder="Search"
        title="Finds code, a layer or its class, an op or a mark. Enter goes to the next match, and Shift+Enter to the previous one"
        disabled={!explorer.view}
        onChange={() => explorer.clearSearch()}
        onKeyDown={event => {
          if (event.key === 'Enter') {
            void explorer.find(event.currentTarget.value, event.shiftKey ? -1 : 1);
          }
        }}
      />
      <span className="tfcheck-quiet" aria-live="polite">
        {search && (total ? `${search.at + 1} of ${total}` : 'No match')}
      </span>
      {search &&
        total > 1 &&
        ([-1, 1] as const).map(step => (
          <Button
            key={step}
            label={step < 0 ? 'Previous match' : 'Next match'}
            icon={step < 0 ? 'previous' : 'next'}
            onClick={() => explorer.find(search.query, step)}
          />
        ))}
    </div>
  );
}

function Rows({ rows }: { rows: Row[] }): React.ReactElement {
  return (
    <dl>
      {rows.map(({ name, value, good }, n) => (
        <React.Fragment key={n}>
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
  const findings = details.findings.flatMap(n => explorer.entry?.report.findings[n] ?? []);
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
          {location.excerpt.trim() !== details.title && (
            <div className="tfcheck-quote">{location.excerpt.trim()}</div>
          )}
        </div>
      )}
      {findings.map((finding, n) => (
        <div key={n} className={`tfcheck-finding tfcheck-${finding.severity}`}>
          <b>
            <Prose text={finding.message} />
          </b>
          <div>
            <Prose text={finding.explanation} />
          </div>
        </div>
      ))}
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
