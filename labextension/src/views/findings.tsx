/** The side panel's list of a notebook's findings. */

import { isCodeCellModel } from '@jupyterlab/cells';
import * as React from 'react';

import * as actions from '../actions';
import { Entry, Reports } from '../notebook';
import { describe } from '../report';
import {
  Explanation,
  Fixes,
  LastAction,
  NoFix,
  Proof,
  ReportButtons,
  Summary,
  Tag,
} from './finding';
import { Banner, Button, Icon, Prose, useSignal } from './parts';

export function Findings({ reports }: { reports: Reports | null }): React.ReactElement {
  useSignal(reports?.changed);
  const isEmpty = !reports?.entries.length && !reports?.unreadable.length;
  return (
    <div className="tfcheck tfcheck-findings" onKeyDown={moveFocus}>
      {reports && <LastAction reports={reports} />}
      {isEmpty && reports?.notice?.kind !== 'done' && <Welcome reports={reports} />}
      {reports?.entries.map(entry => (
        <CellFindings key={entry.cell.id} reports={reports} entry={entry} />
      ))}
      {reports?.unreadable.map(({ cell, problem }) => (
        <Banner key={cell.id} kind="warning">
          Cell {reports.cells.indexOf(cell) + 1}: {problem}
        </Banner>
      ))}
    </div>
  );
}

/** The arrow keys go from one finding to the next. */
function moveFocus(event: React.KeyboardEvent<HTMLElement>): void {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const rows = Array.from(event.currentTarget.querySelectorAll<HTMLElement>('.tfcheck-item'));
  const at = rows.indexOf(event.target as HTMLElement);
  if (step && at >= 0) {
    event.preventDefault();
    rows[at + step]?.focus();
    rows[at + step]?.click();
  }
}

function Welcome({ reports }: { reports: Reports | null }): React.ReactElement {
  const checkActiveCell = () => {
    const cell = reports?.panel.content.activeCell?.model;
    if (reports && cell && isCodeCellModel(cell)) {
      void actions.check(reports, cell, false);
    } else if (reports) {
      const lines = ['Select a code cell first.'];
      reports.update({ notice: { cellId: '', kind: 'refused', lines } });
    }
  };
  return (
    <div className="tfcheck-welcome tfcheck-stack">
      <Icon name="check" />
      <b>{reports ? 'No cell has been checked yet' : 'Open a notebook to check it'}</b>
      <div>Load the extension once:</div>
      <div className="tfcheck-code">%load_ext tfdebug_ext</div>
      <div>
        Then run a cell that calls a <code>tf.function</code>, with this as its first line:
      </div>
      <div className="tfcheck-code">%%tfcheck</div>
      {reports && (
        <div className="tfcheck-row">
          <Button label="Check the selected cell" primary onClick={checkActiveCell} />
        </div>
      )}
    </div>
  );
}

function CellFindings(props: { reports: Reports; entry: Entry }): React.ReactElement {
  const { reports, entry } = props;
  const { report } = entry;
  const selection = reports.selection?.entry === entry ? reports.selection : null;
  const overtaken = reports.overtaken(report);
  const outdated = !overtaken && reports.outdated(entry);
  const name = `In [${report.cell ?? ' '}]`;
  const showCell = () => {
    reports.select(entry, null);
    void actions.goToCell(reports, entry.cell);
  };
  return (
    <section className="tfcheck-cell" aria-label={name}>
      <button type="button" className="tfcheck-cell-title tfcheck-row" onClick={showCell}>
        <span className="tfcheck-number">{name}</span>
        {overtaken ? (
          <span className="tfcheck-pill" title="Run the cell to see how things stand now.">
            {overtaken}
          </span>
        ) : (
          <span>{report.panel.verdict.replace(/^tfcheck:? ?/, '')}</span>
        )}
        {outdated && (
          <span className="tfcheck-pill tfcheck-review" title={outdated}>
            edited since
          </span>
        )}
        {!reports.isLive(report.panel.run) && (
          <span className="tfcheck-pill" title="The running kernel did not make this report.">
            earlier kernel
          </span>
        )}
      </button>
      {!overtaken && <Proof report={report} />}
      {reports.findingsOf(entry).map((_, n) => (
        <FindingItem key={n} {...props} index={n} selected={selection?.finding === n} />
      ))}
      {(selection || !report.findings.length) && (
        <div className="tfcheck-cell-foot tfcheck-stack">
          <Summary report={report} />
          {selection && (
            <div className="tfcheck-row">
              <ReportButtons reports={reports} entry={entry} />
            </div>
          )}
        </div>
      )}
    </section>
  );
}

interface ItemProps {
  reports: Reports;
  entry: Entry;
  index: number;
  selected: boolean;
}

function FindingItem({ reports, entry, index, selected }: ItemProps): React.ReactElement {
  const finding = entry.report.findings[index];
  const home = { reports, entry };
  const row = React.useRef<HTMLButtonElement>(null);
  const [closedAt, setClosedAt] = React.useState(-1);
  // An open finding fills the panel, so none opens by itself while there are others to list.
  const isOnlyOne = reports.entries.flatMap(each => reports.findingsOf(each)).length === 1;
  const isChosen = selected && Boolean(reports.selection?.byUser);
  const isOpen = isChosen ? closedAt !== reports.selections : isOnlyOne;
  const choose = () => {
    const wasOpen = isChosen && isOpen;
    void actions.showFinding(reports, entry, index);
    setClosedAt(wasOpen ? reports.selections : -1);
  };
  React.useEffect(() => {
    if (isChosen) {
      row.current?.parentElement?.scrollIntoView({ block: 'nearest' });
      row.current?.scrollIntoView({ block: 'nearest' });
    }
  }, [isChosen]);
  return (
    <div className={`tfcheck-${finding.severity} ${selected ? 'tfcheck-selected' : ''}`}>
      <button
        ref={row}
        type="button"
        className="tfcheck-item tfcheck-heading"
        aria-expanded={isOpen}
        onClick={choose}
      >
        <Icon name={finding.severity} />
        <span>
          <span className="tfcheck-message">
            <Prose text={finding.message} />
          </span>
          <span className="tfcheck-row tfcheck-quiet">
            <Tag finding={finding} />
            <span>{describe(finding.location)}</span>
          </span>
        </span>
      </button>
      {isOpen && (
        <div className="tfcheck-body tfcheck-stack">
          <Explanation home={home} finding={finding} />
          <Fixes home={home} report={entry.report} finding={index} />
          <NoFix finding={finding} />
        </div>
      )}
    </div>
  );
}
