/** The side panel's table of one call's values. */

import { ReactWidget } from '@jupyterlab/ui-components';
import * as React from 'react';

import * as actions from '../actions';
import { CallValues, describe, ValueRow } from '../report';
import { Values } from '../values';
import { Banner, Button, Lines, Prose, useSignal } from './parts';
import { TensorPortrait } from './tensor';

const MAX_ROWS = 500;

export class ValuesWidget extends ReactWidget {
  values: Values | null = null;

  render(): React.ReactElement | null {
    return this.values && <ValuesView values={this.values} />;
  }
}

function ValuesView({ values }: { values: Values }): React.ReactElement | null {
  useSignal(values.changed);
  const { shown, rows } = values;
  if (!shown) {
    return null;
  }
  return (
    <div className="tfcheck tfcheck-values" role="region" aria-label="Values">
      <Choices values={values} shown={shown} />
      {values.problem && (
        <Banner kind="warning" role="alert">
          <div>
            <Prose text={values.problem} />
          </div>
        </Banner>
      )}
      <div className="tfcheck-quiet tfcheck-values-notes">
        <Lines lines={shown.notes} />
      </div>
      <table aria-busy={values.busy}>
        <tbody>
          {rows.slice(0, MAX_ROWS).map((row, n) => (
            <Row key={n} values={values} shown={shown} row={row} />
          ))}
        </tbody>
      </table>
      {rows.length > MAX_ROWS && (
        <div className="tfcheck-quiet tfcheck-values-notes">and {rows.length - MAX_ROWS} more</div>
      )}
    </div>
  );
}

function Choices({ values, shown }: { values: Values; shown: CallValues }): React.ReactElement {
  const kept = shown.calls.find(each => each.function === shown.function)?.kept ?? [];
  const { iterations } = values;
  return (
    <div className="tfcheck-row tfcheck-values-choices">
      <select
        aria-label="Function"
        value={shown.function}
        onChange={event => void values.chooseCall(event.target.value, null)}
      >
        {shown.calls.map(each => (
          <option key={each.function}>{each.function}</option>
        ))}
      </select>
      <select
        aria-label="Call"
        value={shown.call}
        onChange={event => void values.chooseCall(shown.function, Number(event.target.value))}
      >
        {[...new Set([...kept, shown.call])].map(number => (
          <option key={number} value={number}>
            call {number}
          </option>
        ))}
      </select>
      {iterations.length > 0 && (
        <select
          aria-label="Iteration"
          value={values.iteration ?? 0}
          onChange={event => values.chooseIteration(Number(event.target.value) || null)}
        >
          <option value={0}>first bad or last iteration</option>
          {iterations.map(number => (
            <option key={number} value={number}>
              iteration {number}
            </option>
          ))}
        </select>
      )}
      <Button label="Hide values" onClick={() => values.show(null)} />
    </div>
  );
}

interface RowProps {
  values: Values;
  shown: CallValues;
  row: ValueRow;
}

function Row({ values, shown, row }: RowProps): React.ReactElement {
  const isSelected = values.selected === row;
  const own = React.useRef<HTMLTableRowElement>(null);
  const isDrawn = isSelected && values.portrait !== null;
  React.useEffect(() => {
    if (isSelected) {
      own.current?.nextElementSibling?.scrollIntoView({ block: 'nearest' });
      own.current?.scrollIntoView({ block: 'nearest' });
    }
  }, [isSelected, isDrawn]);
  const choose = () => {
    const { reports } = values;
    const entry = reports.entries.find(each => each.report.panel.run === shown.run);
    const source = shown.sources.find(each => each.cell === row.location.cell);
    if (entry && source && !isSelected) {
      void actions.goTo(reports, entry, row.location, { ...source, file: null }, source.cell_id);
    }
    void values.select(isSelected ? null : row);
  };
  const look = `${row.is_bad ? 'tfcheck-value-bad' : ''} ${isSelected ? 'tfcheck-value-open' : ''}`;
  return (
    <>
      <tr ref={own} className={look} onClick={choose} title={describe(row.location)}>
        <td className="tfcheck-quiet">{row.location.line}</td>
        <td>
          <button type="button" aria-expanded={isSelected}>
            {row.name}
          </button>
          <div className="tfcheck-quiet">{row.type}</div>
        </td>
        <td>
          {row.figures}
          {row.iteration > 0 && <span className="tfcheck-quiet"> (iteration {row.iteration})</span>}
        </td>
      </tr>
      {isSelected && values.portrait && (
        <tr>
          <td colSpan={3}>
            {row.caveat && <div className="tfcheck-quiet">It {row.caveat}.</div>}
            <TensorPortrait
              portrait={values.portrait}
              onSlice={index => void values.select(row, index)}
            />
          </td>
        </tr>
      )}
    </>
  );
}
