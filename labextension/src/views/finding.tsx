/** The parts of a report that the side panel and a cell's output both show. */

import { Dialog, showDialog } from '@jupyterlab/apputils';
import * as React from 'react';

import * as actions from '../actions';
import { Entry, Reports } from '../notebook';
import { Choice, chosenFixes, describe, editsFile, Finding, Location, Report } from '../report';
import { Banner, Button, Diff, Excerpt, Lines, Prose } from './parts';

/** Where a report stands. Null for one that is in no cell, which has no actions. */
export type Home = { reports: Reports; entry: Entry } | null;

export function applyLabel(home: Home): string {
  return home?.reports.isLive(home.entry.report.panel.run) ? 'Apply and re-run' : 'Apply';
}

export function Tag({ finding }: { finding: Finding }): React.ReactElement {
  return (
    <span className="tfcheck-tag">
      {finding.severity}[{finding.rule}]{finding.predicted && ', predicted'}
    </span>
  );
}

export function Place(props: { home: Home; location: Location }): React.ReactElement {
  const { home, location } = props;
  if (!home || location.cell === null) {
    return <span className="tfcheck-quiet">{describe(location)}</span>;
  }
  const go = () => void actions.goTo(home.reports, home.entry, location);
  return (
    <button type="button" className="tfcheck-link" onClick={go}>
      {describe(location)}
    </button>
  );
}

export function Explanation(props: { home: Home; finding: Finding }): React.ReactElement {
  const { home, finding } = props;
  return (
    <>
      <Excerpt location={finding.location} />
      <div>
        <Prose text={finding.explanation} />
      </div>
      {finding.story.length > 0 && (
        <ol className="tfcheck-story">
          {finding.story.map(({ text, location }, n) => (
            <li key={n}>
              <Prose text={text} /> {location && <Place home={home} location={location} />}
              {location && <div className="tfcheck-quote">{location.excerpt.trim()}</div>}
            </li>
          ))}
        </ol>
      )}
    </>
  );
}

function FixTitle({ report, choice }: { report: Report; choice: Choice }): React.ReactElement {
  const [finding, index] = choice;
  const fix = report.findings[finding].fixes[index];
  const earlier = report.findings.slice(0, finding).flatMap(each => each.fixes).length;
  return (
    <span>
      <b>
        Fix {earlier + index + 1}: <Prose text={fix.title} />
      </b>{' '}
      <span className={`tfcheck-pill tfcheck-${fix.safety}`}>{fix.safety}</span>
    </span>
  );
}

function FixBody({ report, choice }: { report: Report; choice: Choice }): React.ReactElement {
  const [fix] = chosenFixes(report, [choice]);
  return (
    <>
      <div className="tfcheck-quiet">
        <Prose text={fix.effect} />
      </div>
      <Diff report={report} fix={fix} />
      {fix.plan.length > 0 && (
        <div role="group" aria-label="Plan">
          <b>Plan</b>
          <ul className="tfcheck-plan">
            {fix.plan.map((step, n) => (
              <li key={n}>
                <Prose text={step} />
              </li>
            ))}
          </ul>
        </div>
      )}
    </>
  );
}

export function Fixes(props: { home: Home; report: Report; finding: number }): React.ReactElement {
  const { home, report, finding } = props;
  const cards = report.findings[finding].fixes.map((fix, index) => {
    const choice = [finding, index];
    const reason = home && actions.obstacle(home.reports, home.entry, [choice]);
    return (
      <details key={index} className="tfcheck-fix" open={index === 0} aria-label={fix.title}>
        <summary>
          <FixTitle report={report} choice={choice} />
        </summary>
        <div className="tfcheck-stack">
          <FixBody report={report} choice={choice} />
          {home && (
            <div className="tfcheck-row">
              {!editsFile(fix) && (
                <Button
                  label={applyLabel(home)}
                  primary={index === 0}
                  disabled={reason !== null || home.reports.busy}
                  onClick={() => actions.apply(home.reports, home.entry, [choice])}
                />
              )}
              <span className="tfcheck-quiet">{reason}</span>
            </div>
          )}
        </div>
      </details>
    );
  });
  return <>{cards}</>;
}

/** Why a finding has no fix, and what to do instead. */
export function NoFix({ finding }: { finding: Finding }): React.ReactElement | null {
  const { reason, by_hand: byHand } = finding.no_fix ?? {};
  if (!reason && !byHand) {
    return null;
  }
  const line = (label: string, text?: string) =>
    text && (
      <div>
        <b>{label}:</b> <Prose text={text} />
      </div>
    );
  return (
    <div className="tfcheck-no-fix tfcheck-stack" role="group" aria-label="No fix">
      {line('No fix', reason)}
      {line('By hand', byHand)}
    </div>
  );
}

/** For a request made where the diffs are not in sight. */
export async function confirmAndApply(home: NonNullable<Home>, choices: Choice[]): Promise<void> {
  const { report } = home.entry;
  const answer = await showDialog({
    title: choices.length > 1 ? `Apply ${choices.length} fixes?` : 'Apply this fix?',
    body: (
      <div className="tfcheck tfcheck-stack tfcheck-dialog">
        {choices.map((choice, n) => (
          <React.Fragment key={n}>
            <FixTitle report={report} choice={choice} />
            <FixBody report={report} choice={choice} />
          </React.Fragment>
        ))}
      </div>
    ),
    buttons: [Dialog.cancelButton(), Dialog.okButton({ label: applyLabel(home) })],
  });
  if (answer.button.accept) {
    await actions.apply(home.reports, home.entry, choices);
  }
}

/** Undo rebinds the kernel's names, which may cost more than the user thinks once work has gone on. */
export async function confirmAndUndo(reports: Reports): Promise<void> {
  if (actions.hasRunSinceFix(reports)) {
    const answer = await showDialog({
      title: 'Undo this fix?',
      body:
        'Cells have run since the fix. Each name goes back to what it meant before the fix, ' +
        'so a model that has been built again since then is replaced by the old one.',
      buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: 'Undo' })],
    });
    if (!answer.button.accept) {
      return;
    }
  }
  await actions.undo(reports);
}

/** What the report was about, and what it could not see. */
export function Summary({ report }: { report: Report }): React.ReactElement {
  return (
    <div className="tfcheck-quiet">
      <Lines lines={[report.summary, ...report.notes]} />
    </div>
  );
}

/** What the run showed about the fix before it. */
export function Proof({ report }: { report: Report }): React.ReactElement | null {
  const { proof } = report.panel;
  return (
    proof && (
      <Banner kind={proof.tone}>
        <div role="group" aria-label="After the fix">
          <b>
            <Lines lines={proof.lines.slice(0, 1)} />
          </b>
          <Lines lines={proof.lines.slice(1)} />
        </div>
      </Banner>
    )
  );
}

/** The actions on a whole report. */
export function ReportButtons({ reports, entry }: NonNullable<Home>): React.ReactElement {
  const { run, safe_fixes: safe, pictures } = entry.report.panel;
  return (
    <>
      {safe.length > 0 && (
        <Button
          label="Apply all safe fixes"
          disabled={reports.busy || actions.obstacle(reports, entry, safe) !== null}
          onClick={() => confirmAndApply({ reports, entry }, safe)}
        />
      )}
      {reports.outdated(entry) && (
        <Button
          label="Check again"
          disabled={reports.busy}
          onClick={() => actions.check(reports, reports.checkedCell(entry), false)}
        />
      )}
      {pictures.length > 0 && reports.isLive(run) && (
        <Button
          label="Re-run on GPU"
          disabled={reports.busy}
          onClick={() => actions.check(reports, reports.checkedCell(entry), true)}
        />
      )}
    </>
  );
}

/** What the last action did, with the way back. */
export function LastAction({ reports }: { reports: Reports }): React.ReactElement | null {
  const { notice, applied } = reports;
  if (!notice) {
    return null;
  }
  const undoable = applied?.cellId === notice.cellId && notice.kind !== 'working';
  const restored = undoable && notice.kind === 'done' && actions.isTextRestored(reports, applied);
  const entry = reports.entryOf(notice.cellId);
  const ranOldText =
    applied?.changes.every(each => each.cellId === notice.cellId) &&
    entry &&
    !reports.outdated(entry);
  if (restored && (ranOldText || !reports.isLive(applied.run))) {
    return null;
  }
  const lines = restored
    ? ['The old text is back, but the kernel still holds the fixed code. Undo takes that back too.']
    : notice.lines;
  const kinds = { working: 'info', refused: 'error', question: 'warning', done: 'clean' } as const;
  return (
    <Banner kind={restored || notice.needsRun ? 'info' : kinds[notice.kind]} role="status">
      <div>
        <Lines lines={lines} />
      </div>
      {notice.kind !== 'working' && (
        <div className="tfcheck-row">
          {notice.proceed && <Button label="Apply anyway" onClick={notice.proceed} />}
          {notice.needsRun && (
            <Button
              label="Run the notebook up to here"
              onClick={() => actions.runUpTo(reports, notice.cellId)}
            />
          )}
          {undoable && (
            <Button
              label="Undo"
              title="Bring back the old text, and the kernel's names as they were before the fix"
              onClick={() => confirmAndUndo(reports)}
            />
          )}
          <Button label="Dismiss" icon="close" onClick={() => reports.update({ notice: null })} />
        </div>
      )}
    </Banner>
  );
}
