/** Joins the panel, the renderers, the underlines and the commands to JupyterLab or Notebook 7. */

import { ILabShell, ILayoutRestorer } from '@jupyterlab/application';
import { JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { EditorExtensionRegistry, IEditorExtensionRegistry } from '@jupyterlab/codemirror';
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';

import { followRewritings } from './actions';
import { addCommands } from './commands';
import { checkIcon } from './icons';
import { InlineValues } from './inline';
import { Reports } from './notebook';
import { Underlines } from './underline';
import { GraphWidget } from './views/graph';
import { addRenderers } from './views/output';
import { Panel } from './views/panel';

function activate(
  app: JupyterFrontEnd,
  tracker: INotebookTracker,
  editors: IEditorExtensionRegistry,
  palette: ICommandPalette | null,
  labShell: ILabShell | null,
  restorer: ILayoutRestorer | null,
): void {
  const known = new WeakMap<NotebookPanel, Reports>();
  const underlines = new Underlines();
  const inlineValues = new InlineValues();
  let tab: GraphWidget | null = null;

  const current = () => (tracker.currentWidget && known.get(tracker.currentWidget)) ?? null;
  const showPanel = () => {
    if (!panel.isVisible) {
      app.shell.activateById(panel.id);
    }
  };
  const openTab = () => {
    if (!tab) {
      tab = new GraphWidget(null);
      tab.id = 'tfcheck-graph';
      Object.assign(tab.title, { label: 'tfcheck graph', icon: checkIcon, closable: true });
      tab.explorer.follow(current());
    }
    if (!tab.isAttached) {
      // Beside the notebook, so that a click on a node can show its line.
      app.shell.add(tab, 'main', { mode: 'split-right', ref: tracker.currentWidget?.id });
    }
    app.shell.activateById(tab.id);
  };
  // The main area of Notebook 7 holds one document and no tabs.
  const openGraph = labShell ? openTab : showPanel;
  const panel = new Panel(labShell && openTab);

  // A widget extension runs before the saved outputs are drawn, which `widgetAdded` does not.
  app.docRegistry.addWidgetExtension('Notebook', {
    createNew: (notebook: NotebookPanel) => {
      const reports = new Reports(notebook);
      known.set(notebook, reports);
      underlines.follow(reports);
      inlineValues.follow(reports.values);
      reports.values.wanted.connect(showPanel);
      followRewritings(reports);
      addRenderers(notebook.content.rendermime, reports, openGraph);
    },
  });
  editors.addExtension({
    name: 'tfdebug-ext:underlines',
    factory: ({ inline, model }) =>
      inline
        ? EditorExtensionRegistry.createImmutableExtension([
            underlines.extension(model),
            inlineValues.extension(model),
          ])
        : null,
  });
  tracker.currentChanged.connect(() => {
    panel.follow(current());
    tab?.explorer.follow(current());
  });
  tracker.activeCellChanged.connect(() => app.commands.notifyCommandChanged('tfcheck:check-cell'));

  app.shell.add(panel, 'right', { rank: 700 });
  restorer?.add(panel, panel.id);
  addCommands(app.commands, palette, {
    reports: current,
    explorer: () => (tab?.isVisible ? tab : panel.graph).explorer,
    showPanel,
    openGraph,
  });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: 'tfdebug-ext:plugin',
  description: 'Shows the findings of %%tfcheck, applies their fixes, and explores their graphs.',
  autoStart: true,
  requires: [INotebookTracker, IEditorExtensionRegistry],
  optional: [ICommandPalette, ILabShell, ILayoutRestorer],
  activate,
};

export default plugin;
