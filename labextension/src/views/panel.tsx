/** The side panel: the active notebook's findings, above its graph. */

import { ReactWidget, SidePanel } from '@jupyterlab/ui-components';
import { AccordionPanel } from '@lumino/widgets';
import * as React from 'react';

import { checkIcon } from '../icons';
import { Reports } from '../notebook';
import { Findings } from './findings';
import { GraphWidget } from './graph';

class FindingsWidget extends ReactWidget {
  reports: Reports | null = null;

  render(): React.ReactElement {
    return <Findings reports={this.reports} />;
  }
}

export class Panel extends SidePanel {
  readonly graph: GraphWidget;
  private findings = new FindingsWidget();

  constructor(openInTab: (() => void) | null) {
    super();
    this.id = 'tfcheck-panel';
    this.addClass('tfcheck-panel');
    this.node.setAttribute('role', 'region');
    this.node.setAttribute('aria-label', 'tfcheck panel');
    this.title.icon = checkIcon;
    this.title.caption = 'tfcheck';
    this.findings.title.label = 'Findings';
    this.findings.addClass('tfcheck-findings-widget');
    this.graph = new GraphWidget(openInTab);
    this.graph.title.label = 'Graph';
    this.addWidget(this.findings);
    this.addWidget(this.graph);
    (this.content as AccordionPanel).setRelativeSizes([11, 9]);
    this.count();
  }

  follow(reports: Reports | null): void {
    this.findings.reports?.changed.disconnect(this.count, this);
    this.findings.reports = reports;
    reports?.changed.connect(this.count, this);
    this.findings.update();
    this.graph.explorer.follow(reports);
    this.count();
  }

  private count(): void {
    const { reports } = this.findings;
    const found = reports?.entries.flatMap(entry => reports.findingsOf(entry)) ?? [];
    this.title.label = found.length ? `tfcheck (${found.length})` : 'tfcheck';
  }
}
